package metawatch

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/restmapper"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
)

// kindInformer watches one version of a kind. It has a cache of its own, which can be given up:
// the manager's would go on serving stale objects once the version can no longer be listed.
type kindInformer struct {
	cache.Informer
	cache   cache.Cache
	mapping *meta.RESTMapping
	stop    context.CancelFunc
}

// list returns the objects of one namespace, or of all for "". They must not be changed.
func (k *kindInformer) list(ctx context.Context, namespace string) (objects []*metav1.PartialObjectMetadata, err error) {
	list := kube.MetadataList(k.mapping.GroupVersionKind)
	err = k.cache.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, err
}

// informer returns the kind's informer once it has synced, and starts it if need be.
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

// probe lists the kind once, to return the errors that an informer would only log.
func (w *Watcher) probe(ctx context.Context, kind schema.GroupKind) (*meta.RESTMapping, error) {
	_, retired := w.retired.Load(kind)
	if err := among(w.grants.All(), kind); err != nil && !retired {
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
		err = w.live.List(ctx, kube.MetadataList(mapping.GroupVersionKind), client.Limit(1))
	}
	return mapping, err
}

func (w *Watcher) start(mapping *meta.RESTMapping) (_ *kindInformer, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := mapping.GroupVersionKind
	if started := w.informers[kind.GroupKind()]; started != nil {
		return started, nil
	}
	informer := &kindInformer{mapping: mapping}
	informer.cache, err = cache.New(w.mgr.GetConfig(), cache.Options{
		HTTPClient: w.mgr.GetHTTPClient(), Mapper: w.mapper, DefaultTransform: trim(kind),
		DefaultWatchErrorHandler: func(ctx context.Context, r *toolscache.Reflector, err error) {
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				go w.replace(informer)
			}
			toolscache.DefaultWatchErrorHandler(ctx, r, err)
		},
	})
	if err != nil {
		return nil, err
	}
	if informer.Informer, err = informer.cache.GetInformer(w.lifetime, kube.Metadata(kind)); err != nil {
		return nil, err
	}
	for _, listener := range w.listeners {
		if _, err := informer.AddEventHandler(listener.handler()); err != nil {
			return nil, err
		}
	}
	ctx, stop := context.WithCancel(w.lifetime)
	informer.stop, w.informers[kind.GroupKind()] = stop, informer
	go func() { _ = informer.cache.Start(ctx) }() // It fails only if it is started twice.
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
	if informer.HasSynced() {
		objects, _ := informer.list(w.lifetime, metav1.NamespaceAll) // A cache that has synced does not fail.
		for _, object := range objects {
			for _, listener := range listeners {
				listener(object)
			}
		}
	}
	_ = wait.PollUntilContextCancel(w.lifetime, UnavailableRecheck, true, func(ctx context.Context) (bool, error) { // It fails only during shutdown.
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
