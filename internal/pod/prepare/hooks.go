package prepare

import (
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// Hooks are the prepare hooks of a policy.
type Hooks []v1alpha1.PrepareHook

// Named returns one of the hooks.
func (hooks Hooks) Named(name string) v1alpha1.PrepareHook {
	if i := slices.IndexFunc(hooks, func(h v1alpha1.PrepareHook) bool { return h.Name == name }); i >= 0 {
		return hooks[i]
	}
	return v1alpha1.PrepareHook{}
}

// Plain returns the hooks as those of other stages are.
func (hooks Hooks) Plain() (plain []v1alpha1.Hook) {
	for _, h := range hooks {
		plain = append(plain, h.Hook())
	}
	return plain
}

// Needless says why a hook has nothing to do, or returns "".
func Needless(h v1alpha1.PrepareHook, told notice.Notice, s Situation) string {
	switch {
	case s.neverRan() && h.IsWork():
		return "the pod never ran"
	case h.AwaitNodePods != nil && told.Reason == notice.ReasonUpdate:
		return "the pod is being updated, and the others stay on its node"
	case h.AwaitReplacement != nil && told.Intention == notice.IntentionNoRestart:
		return "no successor is wanted"
	case h.AwaitReplacement != nil:
		return s.NoSurge()
	}
	return ""
}

// outlastsPod reports whether the hook also delays a pod that is down. Any other would keep a dead member from being replaced.
// Only a member's call to itself waits for it to come back: other pods have nothing that outlives their containers.
func outlastsPod(h v1alpha1.PrepareHook, told notice.Notice, s Situation) bool {
	if h.HTTP != nil && h.HTTP.Pod != nil && !s.IsMember() {
		return false
	}
	return told.Reason == notice.ReasonScaleDown && h.When != nil && slices.Contains(h.When.Reasons, v1alpha1.Reason(notice.ReasonScaleDown))
}

// Delaying returns the hooks that delay the pod's removal for this notice.
func (hooks Hooks) Delaying(told notice.Notice, s Situation) Hooks {
	if !needs.CanDelay(told.Reason) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(hooks), func(h v1alpha1.PrepareHook) bool {
		return !needs.OfPrepare(h).Matches(told) || Needless(h, told, s) != "" || (s.Down() != "" && !outlastsPod(h, told, s))
	})
}

// AwaitsReplacement reports whether one of the hooks is an awaitReplacement.
func (hooks Hooks) AwaitsReplacement() bool {
	return slices.ContainsFunc(hooks, func(h v1alpha1.PrepareHook) bool { return h.AwaitReplacement != nil })
}

// ToRun returns the hooks for the engine. Of a pod that is down, it first ends in the record those that no longer delay it.
//
// An awaitReplacement does not wait for the pod's turn, since it is what makes room in a budget. So it then comes first.
func (hooks Hooks) ToRun(rec *v1alpha1.Termination, s Situation, now time.Time) []v1alpha1.Hook {
	var first, rest []v1alpha1.Hook
	told, down := record.Notice(rec, nil), s.Down()
	for _, h := range hooks {
		run := h.Hook()
		if down != "" && !outlastsPod(h, told, s) && Needless(h, told, s) == "" {
			forgo(rec, h, down, now)
			run.OnFailure = v1alpha1.HookContinue
		}
		if h.AwaitReplacement != nil && (rec.Status.Preparation.TurnAt == nil || began(rec, h)) {
			first = append(first, run)
		} else {
			rest = append(rest, run)
		}
	}
	return append(first, rest...)
}

// Undos returns the undo of each hook that has begun, last first. possible is false if such a hook has none.
func (hooks Hooks) Undos(rec *v1alpha1.Termination) (undos []v1alpha1.Hook, possible bool) {
	for _, h := range slices.Backward(hooks) {
		if !h.IsWork() || !began(rec, h) {
			continue
		}
		if h.Undo == nil {
			return nil, false
		}
		undo := h.Hook()
		undo.When, undo.Needs, undo.Job, undo.HTTP = nil, nil, h.Undo.Job, h.Undo.HTTP
		undos = append(undos, undo)
	}
	return undos, true
}

// WorkBegan reports whether a job or a call has begun.
func (hooks Hooks) WorkBegan(rec *v1alpha1.Termination) bool {
	return slices.ContainsFunc(hooks, func(h v1alpha1.PrepareHook) bool { return h.IsWork() && began(rec, h) })
}

func began(rec *v1alpha1.Termination, h v1alpha1.PrepareHook) bool {
	a := record.FindAction(rec, v1alpha1.StagePrepare, "", h.Name)
	return a != nil && a.Attempts > 0
}

// Listed reports whether the record has an action for each of the hooks.
func (hooks Hooks) Listed(rec *v1alpha1.Termination) bool {
	return !slices.ContainsFunc(hooks, func(h v1alpha1.PrepareHook) bool {
		return record.FindAction(rec, v1alpha1.StagePrepare, "", h.Name) == nil
	})
}

// Forgo ends the hooks that a pod has gone without. s, unless it is nil, may show that one had nothing to do.
func (hooks Hooks) Forgo(rec *v1alpha1.Termination, s *Situation, why string, now time.Time) {
	for _, h := range hooks {
		told := record.Notice(rec, nil)
		if a := record.ListAction(rec, v1alpha1.StagePrepare, h.Name); s != nil && a.Result.Open() && needs.OfPrepare(h).Matches(told) && Needless(h, told, *s) != "" {
			record.DropAction(a, Needless(h, told, *s), now)
		}
		forgo(rec, h, why, now)
	}
	first := slices.DeleteFunc(slices.Clone(rec.Status.Actions), func(a v1alpha1.Action) bool { return a.Stage != v1alpha1.StagePrepare })
	rec.Status.Actions = slices.Concat(first, slices.DeleteFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Stage == v1alpha1.StagePrepare }))
}

// forgo ends a hook that can no longer run. Guarded work that matches the notice is Missed. It leaves the name of a Job, which has yet to stop.
func forgo(rec *v1alpha1.Termination, h v1alpha1.PrepareHook, why string, now time.Time) {
	a := record.ListAction(rec, v1alpha1.StagePrepare, h.Name)
	if a.Holds = false; !a.Result.Open() {
		return
	}
	action, told := needs.OfPrepare(h), record.Notice(rec, nil)
	switch filter := action.When.Excludes(told.Reason, told.Intention); {
	case filter == "" && action.Guarded():
		record.EndAction(a, v1alpha1.ResultMissed, why, now)
	case filter == "" || a.Attempts > 0:
		record.DropAction(a, why, now)
	default:
		record.DropAction(a, filter, now)
	}
}
