package metawatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/restmapper"
	toolscache "k8s.io/client-go/tools/cache"
)

// kindInformer watches one version of a kind. The manager's cache cannot do this: its mapper never
// forgets a version, and it goes on serving stale objects once a kind can no longer be listed.
type kindInformer struct {
	toolscache.SharedIndexInformer
	mapping *meta.RESTMapping
	stop    context.CancelFunc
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
