// Package kubeclient holds the reads and writes that controller-runtime's client lacks.
package kubeclient

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
)

// Find reads one object. It returns nil, and no error, if there is none.
func Find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, namespace, name string) (P, error) {
	object := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("reading %s %s: %w", reflect.TypeFor[T]().Name(), path.Join(namespace, name), err))
	}
	return object, nil
}

// FindSame reads a pod again. It returns nil if the pod has gone, also if another has its name.
func FindSame(ctx context.Context, reader client.Reader, pod *corev1.Pod) (*corev1.Pod, error) {
	found, err := Find[corev1.Pod](ctx, reader, pod.Namespace, pod.Name)
	if found == nil || found.UID != pod.UID {
		return nil, err
	}
	return found, nil
}

// Annotate sets one annotation, or removes it for nil. It fails on another
// object of the same name and, if object has a resource version, on any change since.
func Annotate(ctx context.Context, c client.Writer, object client.Object, key string, value *string) error {
	type metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(), Annotations: map[string]*string{key: value}},
	})
	if err != nil {
		return err
	}
	if err := c.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("annotating %s with %s: %w", client.ObjectKeyFromObject(object), key, err)
	}
	return nil
}

// Fallback reads from the cache and, on a miss, from the API server, so that a new object is not taken for a missing one.
type Fallback struct {
	client.Reader
	Live client.Reader
}

// Get implements [client.Reader].
func (f Fallback) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if err := f.Reader.Get(ctx, key, into, options...); !apierrors.IsNotFound(err) {
		return err
	}
	return f.Live.Get(ctx, key, into, options...)
}

// NamespaceDeleted reports whether a namespace is being deleted or is gone.
func NamespaceDeleted(ctx context.Context, reader client.Reader, name string) (bool, error) {
	namespace := kube.NamespaceMetadata()
	err := reader.Get(ctx, client.ObjectKey{Name: name}, namespace)
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return err != nil || namespace.DeletionTimestamp != nil, nil
}

// PodEvents calls observe with each new state of a pod. For one that is gone, stale means that the watch missed its last state.
func PodEvents(observe func(pod *corev1.Pod, gone, stale bool)) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(pod any) { observe(pod.(*corev1.Pod), false, false) },
		UpdateFunc: func(before, after any) {
			// After a relist, a pod and its successor of the same name arrive as one update.
			if before := before.(*corev1.Pod); before.UID != after.(*corev1.Pod).UID {
				observe(before, true, true)
			}
			observe(after.(*corev1.Pod), false, false)
		},
		DeleteFunc: func(item any) {
			missed, stale := item.(toolscache.DeletedFinalStateUnknown)
			if pod, ok := cmp.Or(missed.Obj, item).(*corev1.Pod); ok {
				observe(pod, true, stale)
			}
		},
	}
}
