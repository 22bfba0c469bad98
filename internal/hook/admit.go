package hook

import (
	"cmp"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
)

// admit ends an action that is not wanted, or whose needs have not succeeded.
// It is asked at every pass, since a notice can change while a hook runs or holds.
func (t task) admit(a *v1alpha1.Action, now time.Time) {
	missedAndHolding := a.Result == v1alpha1.ResultMissed && a.Holds
	if !a.Result.Open() && !missedAndHolding {
		return
	}
	told := t.told()
	why := excluded(t.hook, told)
	if t.Withdrawn != nil {
		why = cmp.Or(t.Withdrawn(t.inSequence()), why)
	}
	switch {
	case why != "":
		drop(a, why, now)
	case a.Result == v1alpha1.ResultPending && !a.NeedsIgnored:
		if why := cmp.Or(t.Doubt, plan.Unmet(t.Sequence.Needs(t.inSequence()), told)); why != "" {
			t.block(a, obstacle{why: why, fixable: true}, now)
		}
	}
}
