package cluster

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/release"
	"postlude.dev/postlude/internal/kube"
)

// IsPreparing reports whether a pod is known to be preparing for its removal. It needs no right to read records.
func (c *Cluster) IsPreparing(ctx context.Context, pod metav1.Object) bool {
	if pod.GetDeletionTimestamp() != nil || pod.GetUID() == "" {
		return false
	}
	records, _ := c.RecordsOf(ctx, pod.GetNamespace(), pod.GetUID())
	return kube.DetachmentOf(pod) != nil || slices.ContainsFunc(records, func(rec *v1alpha1.Termination) bool { return rec.Status.Preparing() })
}

// Uninstalled reports whether Postlude's webhooks and its controller are known to be gone.
func (c *Cluster) Uninstalled(ctx context.Context) bool {
	if err := c.Get(ctx, client.ObjectKey{Name: "postlude"}, &admissionv1.MutatingWebhookConfiguration{}); !apierrors.IsNotFound(err) {
		return false
	}
	runs, err := release.ControllerRuns(ctx, c, "")
	return err == nil && !runs
}
