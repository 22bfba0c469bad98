package metrics

import (
	"maps"
	"testing"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
)

func TestOnlyPodsThatStillPrepareAreCountedAndNoneIsOverdue(t *testing.T) {
	now := time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC)
	set := record.Instant(now)
	since := func(age time.Duration, phase v1alpha1.Phase, p v1alpha1.Preparation) v1alpha1.Termination {
		p.StartedAt = *record.Instant(now.Add(-age))
		return v1alpha1.Termination{Status: v1alpha1.TerminationStatus{Phase: phase, Preparation: &p}}
	}
	records := []v1alpha1.Termination{
		since(time.Minute, v1alpha1.PhasePreparing, v1alpha1.Preparation{}),
		since(2*time.Hour, v1alpha1.PhasePreparing, v1alpha1.Preparation{TurnAt: set}),
		since(time.Minute, v1alpha1.PhasePreparing, v1alpha1.Preparation{TurnAt: set, ReadyAt: set}),
		since(time.Minute, v1alpha1.PhasePreparing, v1alpha1.Preparation{TurnAt: set, CalledOff: "wanted"}),
		since(time.Minute, v1alpha1.PhaseHeld, v1alpha1.Preparation{TurnAt: set}),
		since(9*time.Hour, v1alpha1.PhaseHeld, v1alpha1.Preparation{TurnAt: set, EndedAt: set}),
		since(9*time.Hour, v1alpha1.PhaseCancelled, v1alpha1.Preparation{TurnAt: set}),
	}
	want := map[string]int{"queued": 1, "running": 1, "ready": 1, "undoing": 1, "held": 1}
	if states, longest := countPreparations(records, now); !maps.Equal(states, want) || longest != 2*time.Hour {
		t.Errorf("got %v and %s, want %v and 2h", states, longest, want)
	}
	for _, rec := range records {
		if isOverdue(&rec.Status, now) {
			t.Errorf("%+v is overdue", rec.Status)
		}
	}
}
