package plan

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/notice"
)

// Need is an earlier action that must have succeeded before another may run.
type Need struct {
	Stage     Stage  `json:"stage"`
	Container string `json:"container,omitempty"`
	Name      string `json:"name"`
	// When limits a default need to the notices that the needed action runs for.
	// It is nil for a need that the policy names, which always applies.
	When *When `json:"when,omitempty"`
	// Routine is set if the needed action also runs for a pod that is restarted in place, so that it cannot be a leave.
	Routine bool `json:"routine,omitempty"`
}

func (n Need) String() string {
	switch n.Stage {
	case StageStep:
		return fmt.Sprintf("step %q in container %s", n.Name, n.Container)
	case StageDefer:
		return fmt.Sprintf("deferred container %q", n.Name)
	}
	return fmt.Sprintf("hook %q", n.Name)
}

// ResultIn returns how the needed action went, or "" if the notice does not list it.
func (n Need) ResultIn(told notice.Notice) Outcome {
	for _, action := range told.Actions {
		if action.Stage == string(n.Stage) && action.Container == n.Container && action.Name == n.Name {
			return Outcome(action.Result)
		}
	}
	return ""
}

// Applicable returns the needs that apply under the notice.
func Applicable(needs []Need, told notice.Notice) []Need {
	return slices.DeleteFunc(slices.Clone(needs), func(n Need) bool { return n.When.Excludes(told.Reason, told.Intention) != "" })
}

// Unmet says which need has not succeeded, by the actions that the notice lists, or returns "".
func Unmet(needs []Need, told notice.Notice) string {
	for _, need := range Applicable(needs, told) {
		if result := need.ResultIn(told); result != Succeeded {
			return fmt.Sprintf("it needs %s, which %s", need, shortfall(result))
		}
	}
	return ""
}

// HasLeft reports whether a need that is not routine has succeeded, such as leaving a database's cluster.
func HasLeft(needs []Need, told notice.Notice) bool {
	return slices.ContainsFunc(Applicable(needs, told), func(n Need) bool { return !n.Routine && n.ResultIn(told) == Succeeded })
}

// Fulfilled reports whether the member has left, and all other needs have succeeded too.
func Fulfilled(needs []Need, told notice.Notice) bool {
	return HasLeft(needs, told) && Unmet(needs, told) == ""
}

func shortfall(result Outcome) string {
	switch result {
	case "":
		return "the pod lacks"
	case Failed:
		return "failed"
	case TimedOut:
		return "timed out"
	case Missed:
		return "was missed"
	case Skipped:
		return "was skipped"
	}
	return "is not known to have succeeded"
}
