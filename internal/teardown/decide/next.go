// Package decide makes a teardown's decisions from plain values: how and why its target was
// deleted, which step comes next, and whether a hook may run beside the pods that are left.
package decide

import "postlude.dev/postlude/api/v1alpha1"

// Step is what a teardown does next.
type Step int

// The steps, in the order in which a teardown meets them.
const (
	RunBefore Step = iota
	MissBefore
	AwaitOtherPolicies
	BeginPodsWait
	ContinuePodsWait
	EndPodsWait
	RunAfter
	SkipTheRest
	AwaitStoppedHooks
)

// Situation is all that decides a teardown's next step.
type Situation struct {
	Stage v1alpha1.TeardownStage
	// CalledOff means that the target was orphaned, released, or annotated to be skipped.
	CalledOff bool
	// PodsWentFirst means that the pods do not wait for the before hooks.
	PodsWentFirst bool
	// Holding means that a before hook with onFailure: Hold has begun, and has not succeeded.
	Holding bool
	// OthersInBefore means that another policy's before hooks have yet to end.
	OthersInBefore bool
	// DeleteLost means that an earlier leader began the wait for the pods, and nothing is removing them.
	DeleteLost bool
	// PodsOver means that the pods have gone, or podsTimeout has passed.
	PodsOver bool
}

// NextStep decides what a teardown does next.
func NextStep(s Situation) Step {
	if s.CalledOff && s.Stage != v1alpha1.TeardownClosing {
		return SkipTheRest
	}
	switch s.Stage {
	case v1alpha1.TeardownBefore:
		if s.PodsWentFirst && !s.Holding { // A second delete may remove the pods, but it does not end a hold.
			return MissBefore
		}
		return RunBefore
	case v1alpha1.TeardownBeforeEnded:
		if s.OthersInBefore {
			return AwaitOtherPolicies
		}
		return BeginPodsWait
	case v1alpha1.TeardownPods:
		switch {
		case s.DeleteLost:
			return BeginPodsWait
		case s.PodsOver:
			return EndPodsWait
		}
		return ContinuePodsWait
	case v1alpha1.TeardownAfter:
		return RunAfter
	}
	return AwaitStoppedHooks
}

// StoredStage returns an unfinished record's stage. A new record has none, and nor has one that an earlier release began.
func StoredStage(status v1alpha1.TerminationStatus) v1alpha1.TeardownStage {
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
