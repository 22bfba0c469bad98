package forecast

import (
	"cmp"
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func (n Notice) full() notice.Notice { return notice.Notice{Reason: n.Reason, Intention: n.Intention} }

// miss gives the first cause for which an action that is not skipped cannot run. "" is no cause.
func (a *Action) miss(why string) {
	if a.Skipped == "" {
		a.Missed = cmp.Or(a.Missed, why)
	}
}

// result is how the action would end if nothing failed.
func (a *Action) result() v1alpha1.Result {
	switch {
	case a.Skipped != "":
		return v1alpha1.ResultSkipped
	case a.Missed != "":
		return v1alpha1.ResultMissed
	}
	return v1alpha1.ResultSucceeded
}

// markOwedMissed takes the actions inside a pod, and marks or adds the policy's guarded work that the pod would not do.
func markOwedMissed(actions []Action, policy needs.Sequence, expected Notice) []Action {
	for _, owed := range policy {
		if !owed.Stage.InPod() || !owed.Guarded() || !owed.Matches(expected.full()) {
			continue
		}
		if i := slices.IndexFunc(actions, func(a Action) bool {
			return a.Stage == owed.Stage && a.Container == owed.Container && a.Name == owed.Name
		}); i >= 0 {
			actions[i].Skipped, actions[i].Missed = "", actions[i].Skipped
			continue
		}
		// A step goes before the others of its container, and anything else at the end of its stage.
		at := slices.IndexFunc(actions, func(a Action) bool {
			return owed.Stage == v1alpha1.StageStep && (a.Stage == v1alpha1.StageDefer || a.Container == owed.Container && a.Missed == "")
		})
		if at < 0 {
			at = len(actions)
		}
		actions = slices.Insert(actions, at, Action{Name: owed.Name, Stage: owed.Stage, Container: owed.Container, Missed: "the policy has it, and the pod lacks it"})
	}
	return actions
}

// applyNeeds misses the actions whose needs would not succeed even if nothing failed. Hooks
// get their needs from the policy; steps and deferred containers have those that were injected.
func applyNeeds(actions []Action, policy needs.Sequence, expected Notice) {
	soFar := expected.full()
	for i := range actions {
		a := &actions[i]
		if hook, found := policy.Find(a.Stage, a.Container, a.Name); found && !a.Stage.InPod() {
			a.Needs = policy.Needs(hook)
		}
		if a.Skipped != "" {
			a.Needs = nil
		}
		a.Needs = plan.Applicable(a.Needs, soFar)
		a.miss(plan.Unmet(a.Needs, soFar))
		soFar.Actions = append(soFar.Actions, notice.Action{Name: a.Name, Stage: string(a.Stage), Container: a.Container, Result: string(a.result())})
	}
}
