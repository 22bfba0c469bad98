package kubeclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
)

// AddFinalizer puts a finalizer on an object that lacks it and is not being deleted.
// It returns a conflict if the object has changed since it was read.
func AddFinalizer(ctx context.Context, c client.Writer, object client.Object, name string) error {
	if finalizer.Has(object, name) || object.GetDeletionTimestamp() != nil {
		return nil
	}
	return setFinalizers(ctx, c, object, append(slices.Clone(object.GetFinalizers()), name))
}

// RemoveFinalizers takes finalizers off an object. An object that is gone is no error.
// It returns a conflict if the object has changed since it was read.
func RemoveFinalizers(ctx context.Context, c client.Writer, object client.Object, names ...string) error {
	if slices.Contains(names, v1alpha1.FinalizerTeardown) && finalizer.Has(object, v1alpha1.FinalizerTeardown) && finalizer.CascadedByUs(object) {
		// A pod on a dead node would keep this one for ever, and nobody but us asked for it.
		names = append(slices.Clip(names), metav1.FinalizerDeleteDependents)
	}
	left := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(f string) bool { return slices.Contains(names, f) })
	if len(left) == len(object.GetFinalizers()) {
		return nil
	}
	return setFinalizers(ctx, c, object, left)
}

// setFinalizers replaces the list. It is shared with other controllers and names get
// reused, so the write is conditional on the resource version.
func setFinalizers(ctx context.Context, c client.Writer, object client.Object, finalizers []string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Finalizers      []string           `json:"finalizers"`
			Labels          map[string]*string `json:"labels,omitempty"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = object.GetResourceVersion()
	patch.Metadata.Finalizers = finalizers
	switch cleanup := slices.Contains(finalizers, v1alpha1.FinalizerCleanup); {
	case cleanup:
		patch.Metadata.Labels = map[string]*string{v1alpha1.LabelHeld: new("true")}
	case finalizer.Has(object, v1alpha1.FinalizerCleanup):
		patch.Metadata.Labels = map[string]*string{v1alpha1.LabelHeld: nil}
	}
	err := patchWithLabel(&patch.Metadata.Labels, func() error {
		data, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, data))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing the finalizers of %s from %v to %v: %w", client.ObjectKeyFromObject(object), object.GetFinalizers(), finalizers, err)
	}
	// The reply to a patch that removes a deleted object's last finalizer shows it as it was before.
	object.SetFinalizers(finalizers)
	return nil
}

// patchWithLabel sends a patch of a pod's finalizers, and if that is forbidden sends it again without its labels.
// OpenShift lets any change of finalizers through, but checks one of labels against its security context constraints.
func patchWithLabel(labels *map[string]*string, send func() error) error {
	if err := send(); len(*labels) == 0 || !apierrors.IsForbidden(err) {
		return err
	}
	*labels = nil
	return send()
}

// ListWithFinalizers lists the objects of these kinds that carry one of our finalizers, in
// one namespace or, for "", in all. It skips kinds that are not served.
// If some kinds cannot be listed, it returns what it found and an error.
func ListWithFinalizers(ctx context.Context, live client.Reader, mapper meta.RESTMapper, namespace string, kinds []schema.GroupKind) ([]*metav1.PartialObjectMetadata, error) {
	var objects []*metav1.PartialObjectMetadata
	var errs []error
	for _, kind := range kinds {
		mapping, err := mapper.RESTMapping(kind)
		if err == nil && (namespace == "" || mapping.Scope.Name() == meta.RESTScopeNameNamespace) {
			var found []*metav1.PartialObjectMetadata
			found, err = listKind(ctx, live, namespace, mapping.GroupVersionKind)
			objects = append(objects, found...)
		}
		if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("listing %s: %w", kind, err))
		}
	}
	return objects, errors.Join(errs...)
}

func listKind(ctx context.Context, live client.Reader, namespace string, kind schema.GroupVersionKind) ([]*metav1.PartialObjectMetadata, error) {
	var objects []*metav1.PartialObjectMetadata
	err := EachPage(ctx, live, kube.MetadataList(kind), func(page *metav1.PartialObjectMetadataList) {
		for _, object := range page.Items {
			if len(finalizer.Ours(&object)) > 0 {
				object.SetGroupVersionKind(kind)
				object.ManagedFields = nil
				objects = append(objects, &object)
			}
		}
	}, client.InNamespace(namespace))
	return objects, err
}
