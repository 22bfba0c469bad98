// Package metawatch watches the metadata of the kinds that policies target or keep.
// A kind costs nothing until a policy names it.
package metawatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/periodic"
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

// Watcher runs one informer for each kind in use. It runs on the leader only.
type Watcher struct {
	grants    kube.Grants
	mgr       manager.Manager
	discovery discovery.DiscoveryInterface
	mapper    meta.RESTMapper
	live      client.Reader
	writer    client.Writer
	// lifetime ends the informers.
	lifetime context.Context
	// started says that an informer has been started.
	started chan struct{}
	// retired has a key for each kind that has left extraKinds, and may still carry our finalizers.
	retired sync.Map

	mu        sync.Mutex
	informers map[schema.GroupKind]*kindInformer
	listeners []Listener
}

// NewWatcher returns a Watcher that the manager runs.
func NewWatcher(mgr manager.Manager, discovery discovery.DiscoveryInterface, grants kube.Grants) (*Watcher, error) {
	lifetime, stop := context.WithCancel(context.Background())
	w := &Watcher{
		grants: grants, mgr: mgr, discovery: discovery,
		mapper: mgr.GetRESTMapper(), live: mgr.GetAPIReader(), writer: mgr.GetClient(),
		lifetime: lifetime, started: make(chan struct{}, 1), informers: map[schema.GroupKind]*kindInformer{},
	}
	return w, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		defer stop()
		for _, kind := range grants.All() {
			search := func(ctx context.Context) error { return w.watchIfAnyHasFinalizer(ctx, kind) }
			go func() {
				_ = periodic.Loop{Sync: search, RetryAfter: time.Minute, Failure: "Could not search " + kind.String() + " for finalizers"}.Start(ctx)
			}()
		}
		const failure = "Could not update the ClusterRole " + retainedRole
		return periodic.Loop{Sync: w.updateRole, RetryAfter: UnavailableRecheck, Wake: w.started, Failure: failure}.Start(ctx)
	}))
}

// watchIfAnyHasFinalizer watches a kind that carries a finalizer of ours. Its policy
// may have changed or gone while no controller ran, and nothing else would find it.
func (w *Watcher) watchIfAnyHasFinalizer(ctx context.Context, kind schema.GroupKind) error {
	if _, err := w.probe(ctx, kind); IsUnavailable(err) {
		return periodic.ErrNotYet
	} else if err != nil {
		return err
	}
	found, err := kubeclient.ListWithFinalizers(ctx, w.live, w.mapper, "", []schema.GroupKind{kind})
	if len(found) > 0 {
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
	object := kube.Metadata(informer.mapping.GroupVersionKind)
	if err := informer.cache.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// Select returns the selected objects in the order of their names. They must not be changed.
func (w *Watcher) Select(ctx context.Context, s Selection) ([]*metav1.PartialObjectMetadata, error) {
	if s.Name != "" {
		object, err := w.Find(ctx, Ref{s.Kind, s.Namespace, s.Name})
		if object == nil || !s.Matches(object) {
			return nil, err
		}
		return []*metav1.PartialObjectMetadata{object}, nil
	}
	informer, err := w.informer(ctx, s.Kind)
	if err != nil {
		return nil, err
	}
	objects, err := informer.list(ctx, s.Namespace)
	objects = slices.DeleteFunc(objects, func(object *metav1.PartialObjectMetadata) bool { return !s.Matches(object) })
	slices.SortFunc(objects, func(a, b *metav1.PartialObjectMetadata) int { return strings.Compare(a.Name, b.Name) })
	return objects, err
}
