package metawatch

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
)

// Listener is called with an object that has appeared, gone or changed its metadata.
// For a change it is called with both the old and the new state.
type Listener func(object *metav1.PartialObjectMetadata)

// Source feeds a controller with the requests that toRequests finds for each
// object that a [Listener] would be called with, those already known included.
func Source[R comparable](w *Watcher, toRequests func(context.Context, *metav1.PartialObjectMetadata) []R) source.TypedSource[R] {
	return source.TypedFunc[R](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
		return w.listen(func(object *metav1.PartialObjectMetadata) {
			for _, request := range toRequests(ctx, object) {
				queue.Add(request)
			}
		})
	})
}

func (w *Watcher) listen(listener Listener) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners = append(w.listeners, listener)
	for _, informer := range w.informers {
		if _, err := informer.AddEventHandler(listener.handler()); err != nil {
			return err
		}
	}
	return nil
}

func (l Listener) handler() toolscache.ResourceEventHandler {
	notify := func(item any) {
		missed, _ := item.(toolscache.DeletedFinalStateUnknown)
		if object, ok := cmp.Or(missed.Obj, item).(*metav1.PartialObjectMetadata); ok {
			l(object)
		}
	}
	return toolscache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(before, after any) {
		if differ(before.(*metav1.PartialObjectMetadata), after.(*metav1.PartialObjectMetadata)) {
			notify(before)
			notify(after)
		}
	}}
}

func differ(a, b *metav1.PartialObjectMetadata) bool {
	return a.UID != b.UID || !a.DeletionTimestamp.Equal(b.DeletionTimestamp) || !slices.Equal(a.Finalizers, b.Finalizers) ||
		!maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations)
}

// trim keeps what decides whether an object gets or loses a finalizer, and makes it say its kind.
func trim(kind schema.GroupVersionKind) toolscache.TransformFunc {
	return func(item any) (any, error) {
		object, ok := item.(*metav1.PartialObjectMetadata)
		if !ok {
			return item, nil
		}
		all := object.Annotations
		object.SetGroupVersionKind(kind)
		object.ManagedFields, object.OwnerReferences, object.Annotations = nil, nil, nil
		for _, key := range []string{v1alpha1.AnnotationSkip, v1alpha1.AnnotationRetry, v1alpha1.AnnotationReleased} {
			if value, set := all[key]; set {
				metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
			}
		}
		return object, nil
	}
}
