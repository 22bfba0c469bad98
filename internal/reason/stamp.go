package reason

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

// maxRewrites ends a contest between deletes, each of which would for ever replace the other's stamp.
const maxRewrites = 8

// Restamp returns the stamp to put in place of the present one, which may be nil, and whether to write at all.
func Restamp(present *plan.Stamp, next plan.Stamp) (stamp plan.Stamp, changed bool) {
	if present == nil || next.At.Sub(present.At).Abs() >= timing.StampReuse {
		return next, true
	}
	agree := present.Reason == next.Reason && present.Intention == next.Intention
	if present.Rewrites >= maxRewrites || (agree && present.Actor == next.Actor && present.Message == next.Message && present.Grace == next.Grace) {
		return *present, false
	}
	if next.Rewrites = present.Rewrites + 1; next.Rewrites == maxRewrites {
		// Whichever delete is admitted now gets this stamp, so it can claim nothing.
		next.Reason, next.Intention, next.Message = notice.ReasonUnknown, notice.IntentionUnknown, ""
		next.Evidence = "Several deletes of the pod came at once"
	}
	return next, true
}

// StampOn returns the stamp that is on the pod, whether or not it counts, or nil.
func StampOn(pod *corev1.Pod) *plan.Stamp {
	return ReadStamp(pod.Annotations[v1alpha1.AnnotationStamp], pod.UID)
}

// ReadStamp returns the stamp that a text holds for this pod, or nil.
func ReadStamp(text string, pod types.UID) *plan.Stamp {
	stamp, err := plan.DecodeStamp(text, string(pod))
	if err != nil {
		return nil
	}
	return &stamp
}

// StampCounts reports whether a stamp, which may be nil, is that of the delete
// that the pod is ending by, and not of one that was denied.
func StampCounts(stamp *plan.Stamp, pod *corev1.Pod) bool {
	if stamp == nil || pod.DeletionTimestamp == nil {
		return false
	}
	began, exact := DeletedAt(pod)
	window := timing.StampLifetime
	if !exact {
		window += stamp.Grace
	}
	// A grace period can be cut later, but never raised.
	if began.Sub(stamp.At) > window || (exact && kube.Seconds(*pod.DeletionGracePeriodSeconds) > stamp.Grace) {
		return false
	}
	// An eviction passes no DELETE webhook. If one came between the stamp and the deletion, it was the deletion.
	c := disruption(pod)
	return c.Reason != disruptedByEviction || c.LastTransitionTime.Time.Before(stamp.At.Truncate(time.Second)) || c.LastTransitionTime.After(began)
}

// DeletedAt returns when a deleted pod's deletion began, in whole seconds. Once
// the grace period has been cut to 0, as the kubelet does last, it is only a latest time.
func DeletedAt(pod *corev1.Pod) (at time.Time, exact bool) {
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace > 0 {
		return pod.DeletionTimestamp.Add(-kube.Seconds(*grace)), true
	}
	return pod.DeletionTimestamp.Time, false
}

// FromStamp is the verdict that a stamp holds.
func FromStamp(stamp *plan.Stamp) Verdict {
	return Verdict{Reason: stamp.Reason, Intention: stamp.Intention, Message: stamp.Message,
		Actor: stamp.Actor, Evidence: stamp.Evidence, PodEnds: true}
}
