package teardown

import "postlude.dev/postlude/api/v1alpha1"

// step is what a teardown does next.
type step int

const (
	runBefore step = iota
	missBefore
	awaitOtherPolicies
	beginPodsWait
	continuePodsWait
	endPodsWait
	runAfter
	skipTheRest
	awaitStoppedHooks
)

// situation is all that decides a teardown's next step.
type situation struct {
	stage v1alpha1.TeardownStage
	// calledOff means that the target was orphaned, released, or annotated to be skipped.
	calledOff bool
	// podsWentFirst means that the pods do not wait for the before hooks.
	podsWentFirst bool
	// holding means that a before hook with onFailure: Hold has begun, and has not succeeded.
	holding bool
	// othersInBefore means that another policy's before hooks have yet to end.
	othersInBefore bool
	// deleteLost means that an earlier leader began the wait for the pods, and nothing is removing them.
	deleteLost bool
	// podsOver means that the pods have gone, or podsTimeout has passed.
	podsOver bool
}

func nextStep(s situation) step {
	if s.calledOff && s.stage != v1alpha1.TeardownClosing {
		return skipTheRest
	}
	switch s.stage {
	case v1alpha1.TeardownBefore:
		if s.podsWentFirst && !s.holding { // A second delete may take the pods, but it ends no hold.
			return missBefore
		}
		return runBefore
	case v1alpha1.TeardownBeforeEnded:
		if s.othersInBefore {
			return awaitOtherPolicies
		}
		return beginPodsWait
	case v1alpha1.TeardownPods:
		switch {
		case s.deleteLost:
			return beginPodsWait
		case s.podsOver:
			return endPodsWait
		}
		return continuePodsWait
	case v1alpha1.TeardownAfter:
		return runAfter
	}
	return awaitStoppedHooks
}

// storedStage returns an unfinished record's stage. A new record has none, and nor has one that an earlier release began.
func storedStage(status v1alpha1.TerminationStatus) v1alpha1.TeardownStage {
	switch {
	case status.CascadedAt == nil && status.Stage != v1alpha1.TeardownBeforeEnded && status.Stage != v1alpha1.TeardownClosing:
		return v1alpha1.TeardownBefore
	case status.Stage != "":
		return status.Stage
	case status.StoppedAt != nil:
		return v1alpha1.TeardownAfter
	}
	return v1alpha1.TeardownPods
}
