package prepare

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
)

// JustLeft reports whether the record's pod has been removed moments ago, while a drain may still be asking for it by name.
func JustLeft(rec *v1alpha1.Termination, now time.Time) bool {
	until := record.DrainRetriesUntil(rec)
	// The record may have yet to show a stop that has begun.
	return !until.IsZero() && (rec.Status.Preparing() || now.Before(until))
}

// Spared reports whether an eviction that names no UID was meant for the record's pod, and not
// for its successor of the same name. node is the successor's, and nil if it has none.
func Spared(rec *v1alpha1.Termination, successor *corev1.Pod, node *corev1.Node, now time.Time) bool {
	draining := node != nil && (node.Spec.Unschedulable || kube.TaintedForRemoval(node))
	isNew := now.Sub(successor.CreationTimestamp.Time) < record.DrainRetriesFor // With no leader, the record never shows the stop.
	return successor.UID != rec.Spec.Subject.UID && successor.Spec.NodeName != rec.Spec.NodeName && isNew && !draining
}
