package keep

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/evidence"
	"postlude.dev/postlude/internal/finalizer"
)

// Deps is what the controller shares with others.
type Deps struct {
	Kinds    *kinds.Watcher
	Gatherer evidence.Gatherer
}

// Setup adds the controller to the manager.
func Setup(mgr manager.Manager, deps Deps) (*Keeper, error) {
	published, err := newStandInIndex(mgr)
	if err != nil {
		return nil, err
	}
	k := &Keeper{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), kinds: deps.Kinds, gatherer: deps.Gatherer,
		events:   mgr.GetEventRecorder("postlude"),
		standIns: standIns{mgr.GetClient(), mgr.GetAPIReader()}, published: published,
	}
	policies, specChanged := handler.TypedEnqueueRequestsFromMapFunc(k.keptBy), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return k, builder.TypedControllerManagedBy[kinds.Ref](mgr).
		Named("keep").
		WithOptions(controller.TypedOptions[kinds.Ref]{MaxConcurrentReconciles: 4, RateLimiter: kinds.Backoff[kinds.Ref]()}).
		WatchesRawSource(kinds.Source(k.kinds, k.concerned)).
		WatchesRawSource(source.TypedFunc[kinds.Ref](published.start)).
		Watches(&v1alpha1.TerminationPolicy{}, policies, specChanged).
		Watches(&v1alpha1.TeardownPolicy{}, policies, specChanged).
		Watches(&corev1.Pod{}, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []kinds.Ref {
			return k.held.in(pod.GetNamespace())
		})).
		Complete(k)
}

// keptBy lists a policy's objects. A kind that cannot be watched now is started
// by the policy's own controller, and its objects then arrive as new.
func (k *Keeper) keptBy(ctx context.Context, policy client.Object) []kinds.Ref {
	var refs []kinds.Ref
	for _, keep := range keepsOf(policy) {
		objects, _ := k.selectKept(ctx, policy, keep)
		for _, object := range objects {
			refs = append(refs, kinds.RefOf(object))
		}
	}
	return refs
}

// concerned lists the objects for which a change of this one matters.
func (k *Keeper) concerned(ctx context.Context, object *metav1.PartialObjectMetadata) []kinds.Ref {
	var refs []kinds.Ref
	if finalizer.Has(object, v1alpha1.FinalizerTeardown) {
		refs = k.held.in(metav1.NamespaceAll)
	}
	if claims, err := k.claims(ctx, object); err != nil || len(claims) > 0 || finalizer.Has(object, v1alpha1.FinalizerKeep) {
		refs = append(refs, kinds.RefOf(object))
	}
	return refs
}

// heldSet is the deleted objects that are being kept.
type heldSet struct{ refs sync.Map }

func (s *heldSet) add(ref kinds.Ref)    { s.refs.Store(ref, true) }
func (s *heldSet) remove(ref kinds.Ref) { s.refs.Delete(ref) }

func (s *heldSet) in(namespace string) []kinds.Ref {
	var refs []kinds.Ref
	for key := range s.refs.Range {
		if ref := key.(kinds.Ref); namespace == metav1.NamespaceAll || ref.Namespace == namespace {
			refs = append(refs, ref)
		}
	}
	return refs
}

// standInIndex watches the metadata of the stand-ins.
type standInIndex struct {
	informer toolscache.SharedIndexInformer
}

const byService = "service"

func newStandInIndex(mgr manager.Manager) (*standInIndex, error) {
	metadataClient, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a metadata client: %w", err)
	}
	indexers := toolscache.Indexers{byService: func(item any) ([]string, error) { return []string{serviceOf(item).String()}, nil }}
	informer := metadatainformer.NewFilteredMetadataInformer(metadataClient, discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		metav1.NamespaceAll, 0, indexers, func(options *metav1.ListOptions) { options.LabelSelector = v1alpha1.LabelStandIn })
	return &standInIndex{informer.Informer()}, nil
}

func serviceOf(item any) kinds.Ref {
	slice := item.(*metav1.PartialObjectMetadata)
	return kinds.Ref{Kind: serviceKind, Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func (x *standInIndex) start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[kinds.Ref]) error {
	if _, err := x.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(item any) {
		if ref := serviceOf(item); ref.Name != "" {
			queue.Add(ref)
		}
	}}); err != nil {
		return err
	}
	go x.informer.RunWithContext(ctx)
	return nil
}

// newest returns when the Service's newest stand-in was created.
func (x *standInIndex) newest(service kinds.Ref) (created time.Time, found bool) {
	items, _ := x.informer.GetIndexer().ByIndex(byService, service.String()) // It fails only for an unknown index.
	for _, item := range items {
		if at := item.(*metav1.PartialObjectMetadata).CreationTimestamp; at.After(created) {
			created = at.Time
		}
	}
	return created, len(items) > 0
}
