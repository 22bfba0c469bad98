package finalizer

import (
	"context"
	"fmt"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

// Free removes all of our finalizers from an object, whatever it is still owed,
// and what else would be left behind by that. The client must read live.
func Free(ctx context.Context, live client.Client, held *metav1.PartialObjectMetadata) error {
	kind := held.GroupVersionKind()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := kube.Metadata(kind)
		if err := live.Get(ctx, client.ObjectKeyFromObject(held), object); err != nil || object.UID != held.UID {
			return client.IgnoreNotFound(err)
		}
		return Remove(ctx, live, object, All()...)
	})
	if err != nil || kind.GroupKind() != (schema.GroupKind{Kind: "Service"}) || !Has(held, v1alpha1.FinalizerKeep) {
		return err
	}
	return removeStandIns(ctx, live, held)
}

// removeStandIns deletes the slices published for a kept Service. They have no owner that would take them along.
func removeStandIns(ctx context.Context, live client.Client, service metav1.Object) error {
	var standIns discoveryv1.EndpointSliceList
	err := live.List(ctx, &standIns, client.InNamespace(service.GetNamespace()),
		client.HasLabels{v1alpha1.LabelStandIn}, client.MatchingLabels{discoveryv1.LabelServiceName: service.GetName()})
	for i := 0; err == nil && i < len(standIns.Items); i++ {
		err = client.IgnoreNotFound(live.Delete(ctx, &standIns.Items[i], client.Preconditions{UID: &standIns.Items[i].UID}))
	}
	if err != nil {
		return fmt.Errorf("removing the stand-in EndpointSlices of Service %s: %w", service.GetName(), err)
	}
	return nil
}
