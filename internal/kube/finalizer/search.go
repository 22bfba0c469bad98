package finalizer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

const pageSize = 500

// Holdable lists every kind that can carry one of our finalizers, with the
// policies last: they are what a person looks for to see that all is free.
func Holdable(grants kube.Grants) []schema.GroupKind {
	return slices.Concat([]schema.GroupKind{{Kind: "Pod"}}, grants.All(), []schema.GroupKind{
		{Group: v1alpha1.GroupVersion.Group, Kind: v1alpha1.KindTerminationPolicy},
		{Group: v1alpha1.GroupVersion.Group, Kind: v1alpha1.KindTeardownPolicy},
	})
}

// Search lists the objects of these kinds that carry one of our finalizers, in
// one namespace or, for "", in all. It passes over kinds that are not served.
// If some kinds cannot be listed, it returns what it found and an error.
func Search(ctx context.Context, live client.Reader, mapper meta.RESTMapper, namespace string, kinds []schema.GroupKind) ([]*metav1.PartialObjectMetadata, error) {
	var held []*metav1.PartialObjectMetadata
	var errs []error
	for _, kind := range kinds {
		mapping, err := mapper.RESTMapping(kind)
		if err == nil {
			var found []*metav1.PartialObjectMetadata
			found, err = searchKind(ctx, live, namespace, mapping.GroupVersionKind)
			held = append(held, found...)
		}
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("listing %s: %w", kind, err))
		}
	}
	return held, errors.Join(errs...)
}

func searchKind(ctx context.Context, live client.Reader, namespace string, kind schema.GroupVersionKind) ([]*metav1.PartialObjectMetadata, error) {
	var held []*metav1.PartialObjectMetadata
	for next := ""; ; {
		page := &metav1.PartialObjectMetadataList{}
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := live.List(ctx, page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next)); err != nil {
			return held, err
		}
		for _, object := range page.Items {
			if len(Ours(&object)) > 0 {
				object.SetGroupVersionKind(kind)
				object.ManagedFields = nil
				held = append(held, &object)
			}
		}
		if next = page.Continue; next == "" {
			return held, nil
		}
	}
}
