package plan

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/notice"
)

// When limits an action to some notices: any of a list, all of the lists.
type When struct {
	Reasons       []notice.Reason    `json:"reasons,omitempty"`
	ExceptReasons []notice.Reason    `json:"exceptReasons,omitempty"`
	Intentions    []notice.Intention `json:"intentions,omitempty"`
}

// Excludes says why an action does not run for this reason and intention, or
// returns "" if it runs. A nil When excludes nothing.
//
// Unknown is a value like any other: a list matches it only by naming it.
func (w *When) Excludes(reason notice.Reason, intention notice.Intention) string {
	switch {
	case w == nil:
		return ""
	case len(w.Reasons) > 0 && !slices.Contains(w.Reasons, reason):
		return fmt.Sprintf("the reason %s is not in when.reasons", reason)
	case slices.Contains(w.ExceptReasons, reason):
		return fmt.Sprintf("the reason %s is in when.exceptReasons", reason)
	case len(w.Intentions) > 0 && !slices.Contains(w.Intentions, intention):
		return fmt.Sprintf("the intention %s is not in when.intentions", intention)
	}
	return ""
}

// Guards reports whether an action with this filter is guarded, which is how authors mark dangerous work.
func (w *When) Guards() bool { return w != nil && len(w.Reasons)+len(w.Intentions) > 0 }

// IsWork reports whether the step is an exec or an http step, and not a wait or a signal.
func (s Step) IsWork() bool { return s.Exec != nil || s.HTTP != nil }

// IsGuarded reports whether the step is guarded work.
func (s Step) IsGuarded() bool { return s.IsWork() && s.When.Guards() }

// Excludes says why the step does not run for this reason and intention, or
// returns "" if it runs.
func (s Step) Excludes(reason notice.Reason, intention notice.Intention) string {
	if reason == notice.ReasonContainerRestart {
		// Nothing else stops and no endpoint is withdrawn, so these would only stall.
		askedFor := s.When != nil && slices.Contains(s.When.Reasons, reason)
		if s.AwaitExit != nil || (s.AwaitQuiet != nil && !askedFor) {
			return "only this container is restarting"
		}
	}
	return s.When.Excludes(reason, intention)
}
