package prepare

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
)

func TestADrainThatRetriesSparesTheSuccessor(t *testing.T) {
	type state = v1alpha1.TerminationStatus
	stopped := func(s *state) {
		s.Phase, s.StartedAt, s.Preparation.EndedAt = v1alpha1.PhaseSucceeded, record.Instant(now), record.Instant(now)
	}
	unseen := func(*state) {}
	elsewhere := func(s *Situation) { s.Pod.Spec.NodeName = "n2" }
	// The evicted pod leaves n1 at 0, and its successor is created at once.
	for name, c := range map[string]struct {
		record    func(*state)
		successor Situation
		second    int
		want      bool
	}{
		"the next retry":                   {stopped, given(elsewhere), 5, true},
		"for 30 s at most":                 {stopped, given(elsewhere), 30, false},
		"the record lags":                  {unseen, given(elsewhere), 5, true},
		"also then for 30 s at most":       {unseen, given(elsewhere), 30, false},
		"it is back on the drained node":   {stopped, given(), 5, false},
		"its own node is being drained":    {stopped, given(elsewhere, cordoned), 5, false},
		"or removed by an autoscaler":      {stopped, given(elsewhere, autoscaled), 5, false},
		"it has no node yet":               {stopped, given(func(s *Situation) { s.Pod.Spec.NodeName, s.Node = "", nil }), 5, true},
		"no eviction was ever refused":     {func(s *state) { stopped(s); s.Preparation.EvictionRefusedAt = nil }, given(elsewhere), 5, false},
		"the eviction has been called off": {func(s *state) { s.Preparation.CalledOff = "uncordoned" }, given(elsewhere), 5, false},
	} {
		t.Run(name, func(t *testing.T) {
			rec := preparing(given(), "Eviction")
			rec.Status.Preparation.EvictionRefusedAt = record.Instant(at(-60))
			c.record(&rec.Status)
			c.successor.Pod.UID = "successor"
			if got := JustLeft(rec, at(c.second)) && Spared(rec, c.successor.Pod, c.successor.Node, at(c.second)); got != c.want {
				t.Errorf("it is spared: %t", got)
			}
		})
	}
}
