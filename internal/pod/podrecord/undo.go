package podrecord

import (
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// Revocable reports whether the record's notice can be revoked.
func Revocable(rec *v1alpha1.Termination) bool {
	return rec.Spec.Container == "" && reason.Revocable(record.Notice(rec, nil), rec.Status.Owners)
}

// Undo gives the record the verdict of a pod whose place is wanted again. A ScaleDown
// stands if its earlier actions have succeeded, such as leaving a database's cluster, so that the remaining ones run.
func Undo(rec *v1alpha1.Termination, sequence needs.Sequence, revised reason.Verdict) {
	dropped := slices.DeleteFunc(slices.Clone(sequence), func(a needs.Action) bool { return matches(a, revised) })
	if slices.ContainsFunc(dropped, func(a needs.Action) bool { return scaleDownUnderWay(rec, sequence, a) }) {
		return
	}
	for _, a := range dropped {
		told := sequence.NoticeFor(a, record.Notice(rec, nil), rec)
		if a.Stage == v1alpha1.StageCleanup && told.Reason == notice.ReasonScaleDown && a.Matches(told) && plan.HasLeft(sequence.Needs(a), told) {
			miss(rec, a, "the scale-down was undone after part of its work had succeeded, so the member may have left and still have its data")
		}
	}
	setVerdict(rec, revised)
}

// MissScaleDown marks the guarded work for a ScaleDown as Missed, in the record of a pod that was stopped for something else.
func MissScaleDown(rec *v1alpha1.Termination, sequence needs.Sequence) {
	for _, a := range sequence {
		if a.Guarded() && !a.Matches(record.Notice(rec, nil)) && matches(a, reason.Verdict{Reason: notice.ReasonScaleDown, Intention: notice.IntentionNoRestart}) {
			miss(rec, a, "the StatefulSet was scaled down while the pod was stopping for "+rec.Status.Notice.Reason+", so no successor comes")
		}
	}
}

// miss marks an action that has not run as Missed.
func miss(rec *v1alpha1.Termination, a needs.Action, why string) {
	missed := v1alpha1.Action{Name: a.Name, Stage: a.Stage, Container: a.Container, Result: v1alpha1.ResultMissed, Message: why, Owed: a.Stage.InPod()}
	if listed := record.FindAction(rec, a.Stage, a.Container, a.Name); listed == nil {
		rec.Status.Actions = append(rec.Status.Actions, missed)
	} else if listed.Result == v1alpha1.ResultPending || listed.Result == v1alpha1.ResultSkipped {
		*listed = missed
	}
}

// Withdrawn reports whether an action must not run now that the pod's place is wanted again.
func Withdrawn(rec *v1alpha1.Termination, sequence needs.Sequence, a needs.Action, revised reason.Verdict) bool {
	return !matches(a, revised) && !scaleDownUnderWay(rec, sequence, a)
}

func matches(a needs.Action, verdict reason.Verdict) bool {
	return a.Matches(notice.Notice{Reason: verdict.Reason, Intention: verdict.Intention})
}

// scaleDownUnderWay reports whether the action is for a ScaleDown, and has needs that
// have all succeeded. Without our finalizer, the successor would not wait for it.
func scaleDownUnderWay(rec *v1alpha1.Termination, sequence needs.Sequence, a needs.Action) bool {
	told := sequence.NoticeFor(a, record.Notice(rec, nil), rec)
	return told.Reason == notice.ReasonScaleDown && !rec.Status.NoFinalizer && a.Matches(told) && plan.Fulfilled(sequence.Needs(a), told)
}
