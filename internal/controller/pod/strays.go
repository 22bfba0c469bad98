package pod

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/finalizer"
)

// freeStrays releases the held pods that lost their policy label while no leader was watching.
func (r *Reconciler) freeStrays(ctx context.Context) error {
	selector, err := labels.Parse(v1alpha1.LabelHeld + ",!" + v1alpha1.LabelPolicy)
	if err != nil {
		return err
	}
	free := func(ctx context.Context) error {
		strays := &metav1.PartialObjectMetadataList{}
		strays.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
		errs := []error{r.Live.List(ctx, strays, client.MatchingLabelsSelector{Selector: selector})}
		for _, stray := range strays.Items {
			stray.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Pod"))
			errs = append(errs, finalizer.Remove(ctx, r.Client, &stray, v1alpha1.FinalizerCleanup))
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
