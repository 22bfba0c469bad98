package podcontroller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/policy/binding"
)

// removeUnlabelledFinalizers removes the finalizer from pods that lost their policy label while there was no leader.
// No selector finds a finalizer, so it pages through the metadata of all pods, once.
func (r *Reconciler) removeUnlabelledFinalizers(ctx context.Context) error {
	pods, err := kubeclient.ListWithFinalizers(ctx, r.Live, r.Client.RESTMapper(), "", []schema.GroupKind{{Kind: "Pod"}})
	errs := []error{err}
	for _, pod := range pods {
		if binding.OptedIn(pod) {
			continue
		}
		open, err := r.openRecords(ctx, pod.UID)
		if err == nil && len(open) == 0 { // A pod with a record keeps the finalizer until its hook has stopped.
			err = kubeclient.RemoveFinalizers(ctx, r.Client, pod, v1alpha1.FinalizerCleanup)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
