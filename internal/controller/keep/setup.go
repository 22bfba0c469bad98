package keep

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/controller/pace"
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
		held: heldSet{refs: map[kinds.Ref]struct{}{}},
	}
	policies, specChanged := handler.TypedEnqueueRequestsFromMapFunc(k.keptBy), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return k, builder.TypedControllerManagedBy[kinds.Ref](mgr).
		Named("keep").
		WithOptions(controller.TypedOptions[kinds.Ref]{MaxConcurrentReconciles: 4, RateLimiter: pace.Backoff[kinds.Ref]()}).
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
