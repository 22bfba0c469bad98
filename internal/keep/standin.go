package keep

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
)

// BeforeDelete publishes the stand-in of a kept Service whose delete is being
// admitted, so that it is there before the garbage collector takes the Service's
// own slices. It does nothing for a Service that is not kept.
func BeforeDelete(ctx context.Context, writer client.Writer, live client.Reader, namespace, name string) error {
	service, err := kubeclient.Find[corev1.Service](ctx, live, namespace, name)
	if err != nil || service == nil || !finalizer.Has(service, v1alpha1.FinalizerKeep) {
		return err
	}
	return standIns{writer, live}.publish(ctx, service)
}

// standIns writes the EndpointSlices that stand in for a deleted Service's own.
// Kubernetes creates none for it, and a foreground or orphan delete removes those it had.
type standIns struct {
	writer client.Writer
	live   client.Reader
}

func (s standIns) publish(ctx context.Context, service *corev1.Service) error {
	if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	var pods corev1.PodList
	if err := s.live.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)); err != nil {
		return fmt.Errorf("listing the pods of Service %s: %w", service.Name, err)
	}
	return s.apply(ctx, service.Namespace, service.Name, buildSlices(service, pods.Items))
}

// apply makes wanted, by name, the Service's only stand-ins.
func (s standIns) apply(ctx context.Context, namespace, service string, wanted map[string]*discoveryv1.EndpointSlice) error {
	var present discoveryv1.EndpointSliceList
	err := s.live.List(ctx, &present, client.InNamespace(namespace),
		client.MatchingLabels{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: managedBy})
	if err != nil {
		return fmt.Errorf("listing the stand-ins of Service %s: %w", service, err)
	}
	surplus := map[string]*discoveryv1.EndpointSlice{}
	for i := range present.Items {
		surplus[present.Items[i].Name] = &present.Items[i]
	}
	for name, slice := range wanted {
		if err := s.write(ctx, surplus[name], slice); err != nil {
			return fmt.Errorf("publishing EndpointSlice %s: %w", name, err)
		}
		delete(surplus, name)
	}
	for name, slice := range surplus {
		if err := s.writer.Delete(ctx, slice, client.Preconditions{UID: &slice.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing EndpointSlice %s: %w", name, err)
		}
	}
	return nil
}

func (s standIns) write(ctx context.Context, present, wanted *discoveryv1.EndpointSlice) error {
	if present == nil {
		if err := s.writer.Create(ctx, wanted); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return client.IgnoreAlreadyExists(err)
		}
		return nil
	}
	if equality.Semantic.DeepEqual(present.Endpoints, wanted.Endpoints) {
		return nil
	}
	patch := client.MergeFrom(present.DeepCopy())
	present.Endpoints = wanted.Endpoints
	return s.writer.Patch(ctx, present, patch)
}

// newestStandIn returns when the Service's newest stand-in was created, or nil if it has none.
// It reads from the cache, which has no other slices, so that a Service without one costs no request.
func newestStandIn(ctx context.Context, cached client.Reader, service metawatch.Ref) (created *metav1.Time, err error) {
	var list discoveryv1.EndpointSliceList
	if err := cached.List(ctx, &list, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name}); err != nil {
		return nil, fmt.Errorf("listing the cached stand-ins of %s: %w", service, err)
	}
	for _, slice := range list.Items {
		if created == nil || created.Before(&slice.CreationTimestamp) {
			created = &slice.CreationTimestamp
		}
	}
	return created, nil
}
