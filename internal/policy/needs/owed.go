package needs

import (
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// A retry runs the policy as it is then. Work that has failed must not stop being needed because someone has taken it out:
// that is how people get a stuck pod moving, and they do not mean that its disk may go. `retry --ignore-needs` says that.

// owed lists the guarded work that matches the notice.
func (s Sequence) owed(told notice.Notice) Sequence {
	return slices.DeleteFunc(slices.Clone(s), func(a Action) bool { return !a.Guarded() || !a.Matches(told) })
}

// Failed lists the guarded hooks that match the record's notice and have ended badly. It is for [Sequence.KeepOwed], and must be asked before a retry reopens them.
func (s Sequence) Failed(rec *v1alpha1.Termination) Sequence {
	return slices.DeleteFunc(s.owed(record.Notice(rec, nil)), func(hook Action) bool {
		return hook.Stage.InPod() || !slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool {
			return a.Stage == hook.Stage && a.Name == hook.Name && a.Result.Bad()
		})
	})
}

// KeepOwed marks as owed and Missed the failed hooks that the next version of the policy no longer runs.
// One for which that version has another of the same stage was renamed, and the other is needed in its place.
func (s Sequence) KeepOwed(rec *v1alpha1.Termination, failed, next Sequence, now time.Time) {
	told := record.Notice(rec, nil)
	before, after := s.owed(told), next.owed(told)
	for _, hook := range failed {
		isNew := func(a Action) bool { return a.Stage == hook.Stage && before.index(a) < 0 }
		if after.index(hook) >= 0 {
			continue
		} else if i := slices.IndexFunc(after, isNew); i >= 0 {
			after = slices.Delete(after, i, i+1)
			continue
		}
		for i := range rec.Status.Actions {
			if a := &rec.Status.Actions[i]; a.Stage == hook.Stage && a.Name == hook.Name && a.Result != v1alpha1.ResultSucceeded {
				record.EndAction(a, v1alpha1.ResultMissed, "it had not succeeded, and the policy no longer runs it", now)
				a.Owed = true
			}
		}
	}
}

// WithOwed adds the work that the record still owes, and that this version of the policy has dropped.
func (s Sequence) WithOwed(rec *v1alpha1.Termination) Sequence {
	told := record.Notice(rec, nil)
	for _, a := range rec.Status.Actions {
		if !a.Owed || a.Result == v1alpha1.ResultSucceeded {
			continue
		}
		dropped := Action{Stage: a.Stage, Container: a.Container, Name: a.Name, When: &plan.When{Reasons: []notice.Reason{told.Reason}}, Work: true}
		if i := s.index(dropped); i < 0 {
			s = slices.Insert(slices.Clone(s), 0, dropped)
		} else if !a.Stage.InPod() && s.owed(told).index(dropped) < 0 {
			s = slices.Replace(slices.Clone(s), i, i+1, dropped)
		}
	}
	return s
}
