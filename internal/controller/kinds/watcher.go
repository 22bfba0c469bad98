// Package kinds watches the metadata of the kinds that policies target or keep.
// A kind costs nothing until a policy names it.
package kinds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/kube"
)

// UnavailableRecheck is how often to ask again for a kind that is unavailable.
const UnavailableRecheck = 10 * time.Second

// UnavailableError says why a kind cannot be used, and what to do about it.
type UnavailableError struct{ message string }

func (e *UnavailableError) Error() string { return e.message }

// IsUnavailable reports whether err is an [UnavailableError].
func IsUnavailable(err error) bool { return errors.As(err, new(*UnavailableError)) }

func unavailable(format string, args ...any) error {
	return &UnavailableError{fmt.Sprintf(format, args...)}
}

// Watcher holds one informer for each kind in use. It runs on the leader only.
type Watcher struct {
	grants   kube.Grants
	metadata metadata.Interface
	mapper   meta.RESTMapper
	live     client.Reader
	// stopped ends the informers.
	stopped chan struct{}

	mu        sync.Mutex
	informers map[schema.GroupKind]toolscache.SharedIndexInformer
	listeners []Listener
}

// NewWatcher returns a Watcher that the manager runs.
func NewWatcher(mgr manager.Manager, grants kube.Grants) (*Watcher, error) {
	metadataClient, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a metadata client: %w", err)
	}
	w := &Watcher{
		grants: grants, metadata: metadataClient, mapper: mgr.GetRESTMapper(), live: mgr.GetAPIReader(),
		stopped: make(chan struct{}), informers: map[schema.GroupKind]toolscache.SharedIndexInformer{},
	}
	return w, mgr.Add(manager.RunnableFunc(w.run))
}

func (w *Watcher) run(ctx context.Context) error {
	defer close(w.stopped)
	const retry = time.Minute
	_ = wait.PollUntilContextCancel(ctx, retry, true, func(ctx context.Context) (bool, error) { // It fails only when we stop.
		err := w.watchHeldKinds(ctx)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not search every kind for finalizers that no policy asks for")
		}
		return err == nil, nil
	})
	<-ctx.Done()
	return nil
}

// watchHeldKinds watches every kind that carries a finalizer of ours. Its policy
// may have changed or gone while we were down, and nothing else would find it.
func (w *Watcher) watchHeldKinds(ctx context.Context) error {
	held, err := finalizer.Search(ctx, w.live, w.mapper, "", w.grants.All())
	errs, seen := []error{err}, map[schema.GroupKind]bool{}
	for _, object := range held {
		if kind := RefOf(object).Kind; !seen[kind] {
			seen[kind] = true
			_, err := w.informer(ctx, kind)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// CanTarget returns an [UnavailableError] unless the kind is granted as a target.
func (w *Watcher) CanTarget(kind schema.GroupKind) error { return among(w.grants.Targets(), kind) }

// CanKeep returns an [UnavailableError] unless the kind is granted for keeping.
func (w *Watcher) CanKeep(kind schema.GroupKind) error { return among(w.grants.Keepable(), kind) }

func among(granted []schema.GroupKind, kind schema.GroupKind) error {
	if slices.Contains(granted, kind) {
		return nil
	}
	return unavailable("Postlude is not granted %s for this use; add it to the chart's extraKinds", kind)
}

// Find returns a copy of the object's trimmed metadata, or nil if there is no such object.
func (w *Watcher) Find(ctx context.Context, ref Ref) (*metav1.PartialObjectMetadata, error) {
	informer, err := w.informer(ctx, ref.Kind)
	if err != nil {
		return nil, err
	}
	item, exists, err := informer.GetStore().GetByKey(ref.Namespace + "/" + ref.Name)
	if err != nil || !exists {
		return nil, err
	}
	return item.(*metav1.PartialObjectMetadata).DeepCopy(), nil
}

// Select returns the selected objects in the order of their names. They must not be changed.
func (w *Watcher) Select(ctx context.Context, s Selection) ([]*metav1.PartialObjectMetadata, error) {
	informer, err := w.informer(ctx, s.Kind)
	if err != nil {
		return nil, err
	}
	keys := []string{s.Namespace + "/" + s.Name}
	if s.Name == "" {
		if keys, err = informer.GetIndexer().IndexKeys(toolscache.NamespaceIndex, s.Namespace); err != nil {
			return nil, err
		}
		slices.Sort(keys)
	}
	var selected []*metav1.PartialObjectMetadata
	for _, key := range keys {
		item, _, err := informer.GetStore().GetByKey(key)
		if err != nil {
			return nil, err
		}
		if object, ok := item.(*metav1.PartialObjectMetadata); ok && s.Matches(object) {
			selected = append(selected, object)
		}
	}
	return selected, nil
}

// informer returns the kind's informer once it is filled, and starts it if need be.
func (w *Watcher) informer(ctx context.Context, kind schema.GroupKind) (toolscache.SharedIndexInformer, error) {
	w.mu.Lock()
	informer := w.informers[kind]
	w.mu.Unlock()
	if informer == nil {
		mapping, err := w.probe(ctx, kind)
		if err != nil {
			return nil, err
		}
		if informer, err = w.start(mapping); err != nil {
			return nil, fmt.Errorf("watching %s: %w", kind, err)
		}
	}
	if err := AwaitSync(ctx, informer); err != nil {
		return nil, fmt.Errorf("watching %s: %w", kind, err)
	}
	return informer, nil
}

// probe finds out what an informer would only log.
func (w *Watcher) probe(ctx context.Context, kind schema.GroupKind) (*meta.RESTMapping, error) {
	if err := among(w.grants.All(), kind); err != nil {
		return nil, err
	}
	mapping, err := w.mapper.RESTMapping(kind)
	if err == nil {
		_, err = w.metadata.Resource(mapping.Resource).List(ctx, metav1.ListOptions{Limit: 1})
	}
	switch {
	case meta.IsNoMatchError(err) || apierrors.IsNotFound(err):
		return nil, unavailable("The cluster does not serve %s; check the spelling, or install its CustomResourceDefinition", kind)
	case apierrors.IsForbidden(err):
		return nil, unavailable("Postlude may not list %s; check its resource name in the chart's extraKinds", kind)
	case err != nil:
		return nil, fmt.Errorf("looking for %s: %w", kind, err)
	case mapping.Scope.Name() != meta.RESTScopeNameNamespace:
		return nil, unavailable("%s has no namespace, and a policy reaches only objects that have one", kind)
	}
	return mapping, nil
}

func (w *Watcher) start(mapping *meta.RESTMapping) (toolscache.SharedIndexInformer, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := mapping.GroupVersionKind
	if started := w.informers[kind.GroupKind()]; started != nil {
		return started, nil
	}
	indexers := toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc}
	informer := metadatainformer.NewFilteredMetadataInformer(w.metadata, mapping.Resource, "", 0, indexers, nil).Informer()
	if err := informer.SetTransform(trim(kind)); err != nil {
		return nil, err
	}
	for _, listener := range w.listeners {
		if _, err := informer.AddEventHandler(listener.handler()); err != nil {
			return nil, err
		}
	}
	w.informers[kind.GroupKind()] = informer
	go informer.Run(w.stopped)
	return informer, nil
}

// AwaitSync waits a bounded time for an informer's first listing.
func AwaitSync(ctx context.Context, informer interface{ HasSynced() bool }) error {
	if informer.HasSynced() {
		return nil
	}
	const interval, timeout = 10 * time.Millisecond, 10 * time.Second
	err := wait.PollUntilContextTimeout(ctx, interval, timeout, false, func(context.Context) (bool, error) { return informer.HasSynced(), nil })
	if err != nil {
		return fmt.Errorf("awaiting the first listing: %w", err)
	}
	return nil
}
