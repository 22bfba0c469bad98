package teardown

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
)

func TestNextStep(t *testing.T) {
	for name, c := range map[string]struct {
		situation situation
		want      step
	}{
		"before runs first":                           {situation{stage: "Before"}, runBefore},
		"before is missed where the pods went first":  {situation{stage: "Before", podsWentFirst: true}, missBefore},
		"a second delete ends no hold":                {situation{stage: "Before", podsWentFirst: true, holding: true}, runBefore},
		"the pods wait for every policy":              {situation{stage: "BeforeEnded", othersInBefore: true}, awaitOtherPolicies},
		"and are then removed":                        {situation{stage: "BeforeEnded"}, beginPodsWait},
		"they are waited for":                         {situation{stage: "Pods"}, continuePodsWait},
		"until they have gone":                        {situation{stage: "Pods", podsOver: true}, endPodsWait},
		"a delete lost in a crash restarts the clock": {situation{stage: "Pods", deleteLost: true, podsOver: true}, beginPodsWait},
		"after runs last":                             {situation{stage: "After", podsWentFirst: true}, runAfter},
		"an orphan delete ends a hold":                {situation{stage: "Before", holding: true, calledOff: true}, skipTheRest},
		"and the wait for the pods":                   {situation{stage: "Pods", podsOver: true, calledOff: true}, skipTheRest},
		"and after":                                   {situation{stage: "After", calledOff: true}, skipTheRest},
		"hooks that were given up must stop":          {situation{stage: "Closing", calledOff: true}, awaitStoppedHooks},
		"and do not resume":                           {situation{stage: "Closing"}, awaitStoppedHooks},
	} {
		if got := nextStep(c.situation); got != c.want {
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
		if got := storedStage(c.status); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
