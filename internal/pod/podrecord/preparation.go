package podrecord

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// StopBegan reports whether the record is about a stop, and not blank or only about a preparation.
func StopBegan(rec *v1alpha1.Termination) bool {
	if rec.Status.Preparation != nil {
		return rec.Status.GracePeriod != nil
	}
	return rec.Status.Notice.Reason != ""
}

// MayPrepare reports whether a preparation can begin in the record: before the stop or, for a member that was scaled away, before the cleanup.
func MayPrepare(rec *v1alpha1.Termination) bool {
	status := rec.Status
	return !status.Preparing() && (!StopBegan(rec) || (reasonOf(rec) == notice.ReasonScaleDown && status.StoppedAt == nil && status.Preparation == nil))
}

// BeginPreparation starts a record afresh for a removal that has been refused. That of
// a pod that has finished keeps what it has. first is the hook that the pod waits for.
func BeginPreparation(rec *v1alpha1.Termination, b Beginning, p v1alpha1.Preparation, first string) {
	if !StopBegan(rec) {
		identify(rec, b)
		rec.Status.Notice.ID, rec.Status.StartedAt = plan.AttemptID(string(rec.Spec.Subject.UID), b.Now), record.Instant(b.Now)
	}
	p.StartedAt = *record.Instant(b.Now)
	rec.Status.Preparation = &p
	record.Wait(rec, v1alpha1.PhasePreparing, fmt.Sprintf("hook %q is about to start", first), time.Time{})
}

// TakeOver makes the preparation one for another removal, by the pod's owner. None of its hooks may be
// running. Those that have begun keep their results, and the others are considered again.
func TakeOver(rec *v1alpha1.Termination, verdict reason.Verdict, now time.Time) {
	status, before := &rec.Status, rec.Status.Preparation
	status.Preparation = &v1alpha1.Preparation{StartedAt: before.StartedAt, TurnAt: before.TurnAt, EvictionRefusedAt: before.EvictionRefusedAt}
	status.Actions = slices.DeleteFunc(status.Actions, func(a v1alpha1.Action) bool {
		return a.Stage == v1alpha1.StagePrepare && (a.Attempts == 0 || a.Result.Open())
	})
	status.Notice.ID = plan.AttemptID(string(rec.Spec.Subject.UID), now)
	setVerdict(rec, verdict)
}

// Revise gives a preparation that cannot be called off the verdict of a pod whose place is wanted again.
func Revise(rec *v1alpha1.Termination, revised reason.Verdict) { setVerdict(rec, revised) }

// EndUndone closes the record of a pod that stays.
func EndUndone(rec *v1alpha1.Termination, why string, now time.Time) {
	rec.Status.Preparation.EndedAt = record.Instant(now)
	record.Cancel(rec, why, now)
}

// Prepared returns the verdict for a pod that stops while its record is about a preparation. That has fixed the reason,
// unless fresh, which is the verdict of the stop itself, shows that something else has overtaken it.
func Prepared(rec *v1alpha1.Termination, fresh reason.Verdict) reason.Verdict {
	if !rec.Status.Preparing() {
		return fresh
	}
	p, stored := rec.Status.Preparation, rec.Status.Notice
	fixed := reason.Verdict{
		Reason: notice.Reason(stored.Reason), Intention: notice.Intention(stored.Intention),
		Message: cmp.Or(fresh.Message, stored.Message), Actor: stored.Actor, Evidence: rec.Status.Evidence, PodEnds: true,
	}
	some := func(holds func(v1alpha1.Action) bool) bool {
		return slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Stage == v1alpha1.StagePrepare && holds(a) })
	}
	began := p.ReadyAt != nil || p.GivenUp != "" || some(func(a v1alpha1.Action) bool { return a.Attempts > 0 })
	// A member that has left its cluster is owed the rest of its scale-down, whatever comes next.
	mayHaveLeft := fixed.Reason == notice.ReasonScaleDown && some(func(a v1alpha1.Action) bool { return a.Result == v1alpha1.ResultSucceeded })
	switch fresh.Reason {
	case fixed.Reason:
	case notice.ReasonNamespaceDeletion, notice.ReasonOwnerDeletion, notice.ReasonCompletion:
		began = began && mayHaveLeft
	case notice.ReasonScaleDown, notice.ReasonScaleToZero, notice.ReasonNodeMismatch:
		began = began && fixed.Reason == notice.ReasonScaleDown
	default:
	}
	if !began || p.CalledOff != "" {
		return fresh
	}
	return fixed
}
