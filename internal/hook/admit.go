package hook

import (
	"cmp"
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
)

// admit ends an action that is not wanted, or whose needs have not succeeded.
// It runs at every pass, since a notice can change while a hook runs or holds.
func (p *pass) admit(t driver.Task, a *v1alpha1.Action) {
	missedAndHolding := a.Result == v1alpha1.ResultMissed && a.Holds
	if !a.Result.Open() && !missedAndHolding {
		return
	}
	told := t.NoticeWithResults()
	why := excluded(t.Hook, told)
	if p.run.Withdrawn != nil {
		why = cmp.Or(p.run.Withdrawn(t.InSequence()), why)
	}
	switch {
	case why != "":
		record.DropAction(a, why, p.now)
	case a.Result == v1alpha1.ResultPending:
		doubt, needs := p.run.Doubt, t.Sequence.Needs(t.InSequence())
		if a.NeedsIgnored { // It still needs the hooks that were reopened along with it.
			doubt, needs = "", slices.DeleteFunc(needs, func(need plan.Need) bool {
				needed := record.FindAction(t.Record, v1alpha1.Stage(need.Stage), need.Container, need.Name)
				return needed == nil || !needed.NeedsIgnored
			})
		}
		if why := cmp.Or(doubt, plan.Unmet(needs, told)); why != "" {
			p.block(t, a, driver.Obstacle{Why: why, Fixable: true})
		}
	}
}

// block ends the action for an obstacle.
func (p *pass) block(t driver.Task, a *v1alpha1.Action, o driver.Obstacle) {
	if a.Failures > 0 && a.Message != "" {
		o.Why += "; before that, " + a.Message
	}
	if o.Needless {
		record.DropAction(a, o.Why, p.now)
		return
	}
	record.EndAction(a, v1alpha1.ResultMissed, o.Why, p.now)
	a.Holds, a.Retry = o.Fixable && mayHold(t), clip(p.run.Retry)
}
