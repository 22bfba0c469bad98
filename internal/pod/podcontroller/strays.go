package podcontroller

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// freeStrays releases the held pods that lost their policy label while no leader was watching.
// No selector finds a finalizer, so it pages through the metadata of all pods, once.
func (r *Reconciler) freeStrays(ctx context.Context) error {
	free := func(ctx context.Context) error {
		held, err := kubeclient.ListWithFinalizers(ctx, r.Live, r.Client.RESTMapper(), "", []schema.GroupKind{{Kind: "Pod"}})
		errs := []error{err}
		for _, pod := range held {
			if _, labelled := pod.Labels[v1alpha1.LabelPolicy]; labelled {
				continue
			}
			var open v1alpha1.TerminationList
			err := r.Client.List(ctx, &open, client.MatchingFields{indexOpenSubject: string(pod.UID)})
			if err == nil && len(open.Items) == 0 { // One with a record is released once its hook has stopped.
				err = kubeclient.RemoveFinalizers(ctx, r.Client, pod, v1alpha1.FinalizerCleanup)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}
	// It ends only in success or with the manager.
	_ = wait.PollUntilContextCancel(ctx, 5*time.Second, true, func(ctx context.Context) (bool, error) {
		err := free(ctx)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not release the pods that lost their policy label")
		}
		return err == nil, nil
	})
	return nil
}
