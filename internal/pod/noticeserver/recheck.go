package noticeserver

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// replaceWindow is how long after a pod's deletion a missing owner may still turn out
// to have been replaced, before the pod's steps get the notice. It comes out of their time.
const replaceWindow = time.Second

// recheckNotice checks the notice against the API server if it may have been revoked, and returns
// the reason and intention for the answer. ctx ends when the answer is due; what cannot be checked by then is Unknown.
func (s *Server) recheckNotice(ctx context.Context, rec *v1alpha1.Termination, pod *corev1.Pod, sequence needs.Sequence, question plan.Question) (notice.Reason, notice.Intention) {
	current := record.Notice(rec, nil)
	if !podrecord.Revocable(rec) || (!reason.RestsOnAbsence(current.Reason) && !question.Deferred) {
		return current.Reason, current.Intention
	}
	if current.Reason == notice.ReasonOwnerDeletion {
		due, _ := ctx.Deadline()
		now := s.Clock.Now()
		s.Clock.Sleep(min(record.Began(rec).Add(replaceWindow).Sub(now), due.Sub(now)/2, podrecord.Grace(rec)/4))
	}
	revised, err := s.Resolver.Recheck(ctx, rec, pod)
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not check a notice in time")
		return notice.ReasonUnknown, notice.IntentionUnknown
	}
	if revised == nil {
		return current.Reason, current.Intention
	}
	if deferred, found := sequence.Find(v1alpha1.StageDefer, question.Container, question.Container); found &&
		current.Reason == notice.ReasonScaleDown && !podrecord.Withdrawn(rec, sequence, deferred, *revised) {
		return current.Reason, current.Intention
	}
	// The controller rechecks too, so the answer stands even if this write does not.
	_, _, _ = s.updateWithin(ctx, podrecord.Blank(podrecord.SubjectOf(rec), ""), func(draft *store.Draft) (save bool, err error) {
		if !podrecord.StopBegan(draft.Record) {
			draft.Record.Spec, draft.Record.Status = rec.Spec, *rec.Status.DeepCopy()
		}
		if draft.Record.Status.StoppedAt != nil || !podrecord.Revocable(draft.Record) {
			return false, nil
		}
		podrecord.Undo(draft.Record, sequence, *revised)
		return pod != nil && needsRecord(pod), nil
	})
	return revised.Reason, revised.Intention
}
