// Package metawatch watches the metadata of the kinds that policies target or keep.
// A kind costs nothing until a policy names it.
package metawatch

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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/restmapper"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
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
	grants    kube.Grants
	metadata  metadata.Interface
	discovery discovery.DiscoveryInterface
	mapper    meta.RESTMapper
	live      client.Reader
	writer    client.Writer
	// lifetime ends the informers.
	lifetime context.Context
	// started says that an informer has been started.
	started chan struct{}

	mu        sync.Mutex
	informers map[schema.GroupKind]*kindInformer
	listeners []Listener
	// retired holds the kinds that have left extraKinds, and may still carry our finalizers.
	retired sets.Set[schema.GroupKind]
}

// kindInformer watches one version of a kind.
type kindInformer struct {
	toolscache.SharedIndexInformer
	mapping *meta.RESTMapping
	stop    context.CancelFunc
}

// NewWatcher returns a Watcher that the manager runs.
func NewWatcher(mgr manager.Manager, grants kube.Grants) (*Watcher, error) {
	metadataClient, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a metadata client: %w", err)
	}
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a discovery client: %w", err)
	}
	lifetime, stop := context.WithCancel(context.Background())
	w := &Watcher{
		grants: grants, metadata: metadataClient, discovery: discoveryClient,
		mapper: mgr.GetRESTMapper(), live: mgr.GetAPIReader(), writer: mgr.GetClient(),
		lifetime: lifetime, started: make(chan struct{}, 1), retired: sets.New[schema.GroupKind](), informers: map[schema.GroupKind]*kindInformer{},
	}
	return w, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		defer stop()
		go w.watchHeldKinds(ctx)
		w.retainRights(ctx)
		return nil
	}))
}

// watchHeldKinds watches every kind that carries a finalizer of ours. Its policy
// may have changed or gone while we were down, and nothing else would find it.
func (w *Watcher) watchHeldKinds(ctx context.Context) {
	unsearched := w.grants.All()
	_ = wait.PollUntilContextCancel(ctx, time.Minute, true, func(ctx context.Context) (bool, error) { // It fails only when we stop.
		unsearched = slices.DeleteFunc(unsearched, func(kind schema.GroupKind) bool {
			err := w.watchIfHeld(ctx, kind)
			if err != nil && !IsUnavailable(err) && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Could not search for finalizers that no policy asks for", "kind", kind)
			}
			return err == nil
		})
		return len(unsearched) == 0, nil
	})
}

func (w *Watcher) watchIfHeld(ctx context.Context, kind schema.GroupKind) error {
	if _, err := w.probe(ctx, kind); err != nil {
		return err
	}
	held, err := kubeclient.ListWithFinalizers(ctx, w.live, w.mapper, "", []schema.GroupKind{kind})
	if len(held) > 0 {
		_, err = w.informer(ctx, kind)
	}
	return err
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

// Served returns the kind in a version that the cluster serves.
func (w *Watcher) Served(ctx context.Context, kind schema.GroupKind) (schema.GroupVersionKind, error) {
	informer, err := w.informer(ctx, kind)
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return informer.mapping.GroupVersionKind, nil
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
func (w *Watcher) informer(ctx context.Context, kind schema.GroupKind) (*kindInformer, error) {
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
	w.mu.Lock()
	readable := slices.Concat(w.grants.All(), w.retired.UnsortedList())
	w.mu.Unlock()
	if err := among(readable, kind); err != nil {
		return nil, err
	}
	mapping, err := w.tryListing(ctx, w.mapper, kind)
	if apierrors.IsNotFound(err) {
		// The manager's mapper never forgets a version, and the cluster may now serve another.
		var groups []*restmapper.APIGroupResources
		if groups, err = restmapper.GetAPIGroupResources(w.discovery); err == nil {
			mapping, err = w.tryListing(ctx, restmapper.NewDiscoveryRESTMapper(groups), kind)
		}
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

func (w *Watcher) tryListing(ctx context.Context, mapper meta.RESTMapper, kind schema.GroupKind) (*meta.RESTMapping, error) {
	mapping, err := mapper.RESTMapping(kind)
	if err == nil {
		_, err = w.metadata.Resource(mapping.Resource).List(ctx, metav1.ListOptions{Limit: 1})
	}
	return mapping, err
}

func (w *Watcher) start(mapping *meta.RESTMapping) (*kindInformer, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := mapping.GroupVersionKind
	if started := w.informers[kind.GroupKind()]; started != nil {
		return started, nil
	}
	indexers := toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc}
	informer := &kindInformer{mapping: mapping}
	informer.SharedIndexInformer = metadatainformer.NewFilteredMetadataInformer(w.metadata, mapping.Resource, "", 0, indexers, nil).Informer()
	errs := []error{informer.SetTransform(trim(kind)), informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *toolscache.Reflector, err error) {
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			go w.replace(informer)
		}
		toolscache.DefaultWatchErrorHandler(ctx, r, err)
	})}
	for _, listener := range w.listeners {
		_, err := informer.AddEventHandler(listener.handler())
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(w.lifetime)
	informer.stop, w.informers[kind.GroupKind()] = stop, informer
	go informer.RunWithContext(ctx)
	select {
	case w.started <- struct{}{}:
	default:
	}
	return informer, nil
}

// drop stops an informer, and reports whether it was still in use.
func (w *Watcher) drop(informer *kindInformer) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := informer.mapping.GroupVersionKind.GroupKind()
	if w.informers[kind] != informer {
		return false
	}
	informer.stop()
	delete(w.informers, kind)
	return true
}

// replace gives up an informer whose version can no longer be listed, and whose
// store would stay as it is for ever. The kind is unavailable until some version can.
func (w *Watcher) replace(informer *kindInformer) {
	if !w.drop(informer) {
		return
	}
	w.mu.Lock()
	listeners := slices.Clone(w.listeners)
	w.mu.Unlock()
	for _, item := range informer.GetStore().List() {
		for _, listener := range listeners {
			listener(item.(*metav1.PartialObjectMetadata))
		}
	}
	_ = wait.PollUntilContextCancel(w.lifetime, UnavailableRecheck, true, func(ctx context.Context) (bool, error) { // It fails only when we stop.
		_, err := w.informer(ctx, informer.mapping.GroupVersionKind.GroupKind())
		return err == nil, nil
	})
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
