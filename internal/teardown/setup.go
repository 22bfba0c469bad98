// Package teardown runs TeardownPolicies. Each target has our finalizer. Once
// it is deleted, the before hooks run, the pods are removed and awaited, the
// after hooks run, and the finalizer is removed.
//
// A target has one finalizer and one reconciler for all of its policies, and a record for each.
package teardown

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason/deletenote"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/teardown/history"
)

// Deps is what the controllers share with others.
type Deps struct {
	// SystemNamespace is Postlude's own namespace.
	SystemNamespace string
	Core            corev1client.CoreV1Interface
	Kinds           *metawatch.Watcher
	Hooks           *hook.Runner
	Records         *store.Store
	Revisions       revision.Store
	Notes           deletenote.Store
	Clock           clock.PassiveClock
}

// Setup adds the controller of targets to the manager.
func Setup(ctx context.Context, mgr manager.Manager, deps Deps) (*Reconciler, error) {
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return nil, fmt.Errorf("indexing teardowns: %w", err)
	}
	r := &Reconciler{
		Deps: deps, client: mgr.GetClient(), live: mgr.GetAPIReader(),
		pods:      &podWatches{core: deps.Core, live: mgr.GetAPIReader(), byTarget: map[metawatch.Ref]*podWatch{}, informers: map[podQuery]*podInformer{}},
		histories: history.NewStore(mgr.GetClient(), mgr.GetAPIReader(), deps.SystemNamespace),
	}
	return r, builder.TypedControllerManagedBy[metawatch.Ref](mgr).
		Named("teardown").
		WithOptions(controller.TypedOptions[metawatch.Ref]{MaxConcurrentReconciles: 8, RateLimiter: requeue.Backoff[metawatch.Ref]()}).
		WatchesRawSource(source.TypedFunc[metawatch.Ref](r.start)).
		WatchesRawSource(metawatch.Source(deps.Kinds, r.targetFor)).
		Watches(&v1alpha1.TeardownPolicy{}, handler.TypedEnqueueRequestsFromMapFunc(r.targetsOf),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.Termination{}, handler.TypedEnqueueRequestsFromMapFunc(targetOfRecord)).
		Watches(&batchv1.Job{}, handler.TypedEnqueueRequestsFromMapFunc(targetOfJob)).
		Watches(&appsv1.ControllerRevision{}, handler.TypedEnqueueRequestsFromMapFunc(targetOfMarker)).
		Complete(r)
}

// start runs once this replica leads, before any reconcile.
func (r *Reconciler) start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[metawatch.Ref]) error {
	r.queue, r.leadingSince, r.pods.lifetime = queue, r.Clock.Now().Truncate(time.Microsecond), ctx
	go r.histories.EnqueueAll(ctx, queue.Add)
	return nil
}

// targetFor returns the object if a policy selects it or it has the finalizer.
func (r *Reconciler) targetFor(ctx context.Context, object *metav1.PartialObjectMetadata) []metawatch.Ref {
	if policies, err := r.policiesOf(ctx, object); err == nil && len(policies) == 0 && !hasFinalizer(object) {
		return nil
	}
	return []metawatch.Ref{metawatch.RefOf(object)}
}

// targetsOf lists a policy's targets. A kind that cannot be watched now is
// started by the policy's own controller, and its objects then arrive as new.
func (r *Reconciler) targetsOf(ctx context.Context, policy client.Object) []metawatch.Ref {
	var refs []metawatch.Ref
	targets, _ := r.Of(ctx, policy.(*v1alpha1.TeardownPolicy))
	for _, target := range targets {
		refs = append(refs, metawatch.RefOf(target))
	}
	records, _ := keep.OpenRecords(ctx, r.client, policy)
	for i := range records {
		refs = append(refs, metawatch.RefOfSubject(records[i].Spec.Subject))
	}
	return refs
}

func targetOfRecord(_ context.Context, object client.Object) []metawatch.Ref {
	if rec := object.(*v1alpha1.Termination); isOpenTeardown(rec) {
		return []metawatch.Ref{metawatch.RefOfSubject(rec.Spec.Subject)}
	}
	return nil
}

func targetOfMarker(_ context.Context, marker client.Object) []metawatch.Ref {
	if subject := subjectOfMarker(marker.(*appsv1.ControllerRevision)); subject.Namespace == marker.GetNamespace() {
		return []metawatch.Ref{metawatch.RefOfSubject(subject)}
	}
	return nil
}

func targetOfJob(_ context.Context, object client.Object) []metawatch.Ref {
	if subject, ok := job.SubjectOf(object); ok && (subject.Kind != "Pod" || subject.APIVersion != "v1") {
		return []metawatch.Ref{metawatch.RefOfSubject(subject)}
	}
	return nil
}
