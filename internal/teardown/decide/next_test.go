package decide

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
)

func TestNextStep(t *testing.T) {
	for name, c := range map[string]struct {
		situation Situation
		want      Step
	}{
		"before runs first":                           {Situation{Stage: "Before"}, RunBefore},
		"before is missed where the pods went first":  {Situation{Stage: "Before", PodsWentFirst: true}, MissBefore},
		"a second delete ends no hold":                {Situation{Stage: "Before", PodsWentFirst: true, Holding: true}, RunBefore},
		"the pods wait for every policy":              {Situation{Stage: "BeforeEnded", OthersInBefore: true}, AwaitOtherPolicies},
		"and are then removed":                        {Situation{Stage: "BeforeEnded"}, BeginPodsWait},
		"they are waited for":                         {Situation{Stage: "Pods"}, ContinuePodsWait},
		"until they have gone":                        {Situation{Stage: "Pods", PodsOver: true}, EndPodsWait},
		"a delete lost in a crash restarts the clock": {Situation{Stage: "Pods", DeleteLost: true, PodsOver: true}, BeginPodsWait},
		"after runs last":                             {Situation{Stage: "After", PodsWentFirst: true}, RunAfter},
		"an orphan delete ends a hold":                {Situation{Stage: "Before", Holding: true, CalledOff: true}, SkipTheRest},
		"and the wait for the pods":                   {Situation{Stage: "Pods", PodsOver: true, CalledOff: true}, SkipTheRest},
		"and after":                                   {Situation{Stage: "After", CalledOff: true}, SkipTheRest},
		"hooks that were given up must stop":          {Situation{Stage: "Closing", CalledOff: true}, AwaitStoppedHooks},
		"and do not resume":                           {Situation{Stage: "Closing"}, AwaitStoppedHooks},
	} {
		if got := NextStep(c.situation); got != c.want {
			t.Errorf("%s: got step %d, want %d", name, got, c.want)
		}
	}
}

func TestTheStageOfAStoredRecord(t *testing.T) {
	at := record.Instant(noon)
	for name, c := range map[string]struct {
		status v1alpha1.TerminationStatus
		want   v1alpha1.TeardownStage
	}{
		"none is stored, and it is held in before":  {v1alpha1.TerminationStatus{Phase: v1alpha1.PhaseHeld}, "Before"},
		"none is stored, and the pods are awaited":  {v1alpha1.TerminationStatus{CascadedAt: at}, "Pods"},
		"none is stored, and the pods have gone":    {v1alpha1.TerminationStatus{CascadedAt: at, StoppedAt: at}, "After"},
		"it was given up in before":                 {v1alpha1.TerminationStatus{Stage: "Closing"}, "Closing"},
		"it was given up in after":                  {v1alpha1.TerminationStatus{Stage: "Closing", CascadedAt: at, StoppedAt: at}, "Closing"},
		"it says after, and never awaited the pods": {v1alpha1.TerminationStatus{Stage: "After"}, "Before"},
	} {
		if got := StoredStage(c.status); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
