package podrecord

import (
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// Revocable reports whether the record's notice can be revoked.
func Revocable(rec *v1alpha1.Termination) bool {
	return rec.Spec.Container == "" && reason.Revocable(record.Notice(rec, nil), rec.Status.Owners)
}

// Undo gives the record the verdict of a pod whose place is wanted again. A ScaleDown
// stands if its earlier actions have succeeded, such as leaving a database's cluster, so that the remaining ones run.
func Undo(rec *v1alpha1.Termination, sequence needs.Sequence, revised reason.Verdict) {
	if !slices.ContainsFunc(sequence, func(a needs.Action) bool { return !matches(a, revised) && scaleDownUnderWay(rec, sequence, a) }) {
		setVerdict(rec, revised)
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
	return told.Reason == notice.ReasonScaleDown && !rec.Status.NoFinalizer && a.Matches(told) && sequence.Fulfilled(a, told)
}
