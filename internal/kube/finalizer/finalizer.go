// Package finalizer adds and removes Postlude's finalizers, and only those.
package finalizer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
)

// All lists Postlude's finalizers.
func All() []string {
	return []string{v1alpha1.FinalizerCleanup, v1alpha1.FinalizerTeardown, v1alpha1.FinalizerKeep, v1alpha1.FinalizerPolicy}
}

// Ours lists the finalizers of Postlude that are on an object.
func Ours(object metav1.Object) []string {
	return slices.DeleteFunc(All(), func(name string) bool { return !Has(object, name) })
}

// Has reports whether the object has the finalizer.
func Has(object metav1.Object, name string) bool {
	return slices.Contains(object.GetFinalizers(), name)
}

// CascadedByUs reports whether a teardown has deleted the object in the foreground, which makes that finalizer ours too.
func CascadedByUs(object metav1.Object) bool {
	uid, annotated := object.GetAnnotations()[v1alpha1.AnnotationCascaded]
	return annotated && uid == string(object.GetUID())
}

// Released reports whether a person has given up the object's hooks.
func Released(object metav1.Object) bool {
	uid, annotated := object.GetAnnotations()[v1alpha1.AnnotationReleased]
	return annotated && uid == string(object.GetUID())
}

// Add puts a finalizer on an object that lacks it and is not being deleted.
// It returns a conflict if the object has changed since it was read.
func Add(ctx context.Context, c client.Writer, object client.Object, name string) error {
	if Has(object, name) || object.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := set(ctx, c, object, append(slices.Clone(object.GetFinalizers()), name)); err != nil {
		return fmt.Errorf("adding finalizer %s to %s: %w", name, client.ObjectKeyFromObject(object), err)
	}
	return nil
}

// Remove takes finalizers off an object. An object that is gone is no error.
// It returns a conflict if the object has changed since it was read.
func Remove(ctx context.Context, c client.Writer, object client.Object, names ...string) error {
	if slices.Contains(names, v1alpha1.FinalizerTeardown) && Has(object, v1alpha1.FinalizerTeardown) && CascadedByUs(object) {
		// A pod on a dead node would keep this one for ever, and nobody but us asked for it.
		names = append(slices.Clip(names), metav1.FinalizerDeleteDependents)
	}
	left := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(f string) bool { return slices.Contains(names, f) })
	if len(left) == len(object.GetFinalizers()) {
		return nil
	}
	if err := set(ctx, c, object, left); err != nil {
		return fmt.Errorf("removing finalizers %v from %s: %w", names, client.ObjectKeyFromObject(object), err)
	}
	return nil
}

// set replaces the list. It is shared with other controllers and names get
// reused, so the write is conditional on the resource version.
func set(ctx context.Context, c client.Writer, object client.Object, finalizers []string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Finalizers      []string           `json:"finalizers"`
			Labels          map[string]*string `json:"labels,omitempty"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = object.GetResourceVersion()
	patch.Metadata.Finalizers = finalizers
	switch held := slices.Contains(finalizers, v1alpha1.FinalizerCleanup); {
	case held:
		patch.Metadata.Labels = map[string]*string{v1alpha1.LabelHeld: new("true")}
	case Has(object, v1alpha1.FinalizerCleanup):
		patch.Metadata.Labels = map[string]*string{v1alpha1.LabelHeld: nil}
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	if err := c.Patch(ctx, object, client.RawPatch(types.MergePatchType, data)); client.IgnoreNotFound(err) != nil {
		return err
	}
	// The reply to a patch that lets an object go shows it as it was before.
	object.SetFinalizers(finalizers)
	return nil
}
