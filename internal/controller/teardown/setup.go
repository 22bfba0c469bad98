// Package teardown runs TeardownPolicies. A finalizer holds each target; once
// it is deleted, the before hooks run, the pods are removed and awaited, the
// after hooks run, and the target is released.
//
// A target has one finalizer and one reconciler for all of its policies, and a record for each.
package teardown

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/keep"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/farewell"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/revision"
)

// Deps is what the controllers share with others.
type Deps struct {
	// Home is Postlude's own namespace.
	Home      string
	Kinds     *kinds.Watcher
	Keeper    *keep.Keeper
	Hooks     *hook.Runner
	Records   *store.Store
	Revisions revision.Store
	Notes     farewell.Store
}

// The indexes of the cache.
const (
	// byTargetNamespace finds policies.
	byTargetNamespace = "teardown.targetNamespace"
	// openByTarget and openByPolicy find the records of teardowns under way.
	openByTarget = "teardown.openByTarget"
	openByPolicy = "teardown.openByPolicy"
)

// Setup adds the controllers of targets and of policies to the manager.
func Setup(ctx context.Context, mgr manager.Manager, deps Deps) error {
	if err := addIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return fmt.Errorf("indexing teardowns: %w", err)
	}
	if err := setupTargets(mgr, deps); err != nil {
		return err
	}
	p := &policyReconciler{Deps: deps, client: mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.TeardownPolicy{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 2, RateLimiter: kinds.Backoff[reconcile.Request]()}).
		WatchesRawSource(kinds.Source(deps.Kinds, p.selecting)).
		Complete(p)
}

func setupTargets(mgr manager.Manager, deps Deps) error {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("making a client for targets' pods: %w", err)
	}
	r := &targetReconciler{
		Deps: deps, client: mgr.GetClient(), live: mgr.GetAPIReader(),
		pods:  &podWatches{core: core, live: mgr.GetAPIReader(), byTarget: map[kinds.Ref]*podWatch{}},
		lists: &nodeLists{client: mgr.GetClient(), live: mgr.GetAPIReader(), home: deps.Home},
	}
	return builder.TypedControllerManagedBy[kinds.Ref](mgr).
		Named("teardown").
		WithOptions(controller.TypedOptions[kinds.Ref]{MaxConcurrentReconciles: 8, RateLimiter: kinds.Backoff[kinds.Ref]()}).
		WatchesRawSource(source.TypedFunc[kinds.Ref](r.start)).
		WatchesRawSource(kinds.Source(deps.Kinds, r.concerned)).
		Watches(&v1alpha1.TeardownPolicy{}, handler.TypedEnqueueRequestsFromMapFunc(r.targetsOf),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.Termination{}, handler.TypedEnqueueRequestsFromMapFunc(targetOfRecord)).
		Watches(&batchv1.Job{}, handler.TypedEnqueueRequestsFromMapFunc(targetOfJob)).
		Complete(r)
}

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	err := indexer.IndexField(ctx, &v1alpha1.TeardownPolicy{}, byTargetNamespace, func(o client.Object) []string {
		return []string{o.(*v1alpha1.TeardownPolicy).TargetNamespace()}
	})
	if err != nil {
		return err
	}
	for name, keyOf := range map[string]func(v1alpha1.TerminationSpec) string{
		openByTarget: func(spec v1alpha1.TerminationSpec) string { return kinds.RefOfSubject(spec.Subject).String() },
		openByPolicy: func(spec v1alpha1.TerminationSpec) string { return string(spec.PolicyRef.UID) },
	} {
		err := indexer.IndexField(ctx, &v1alpha1.Termination{}, name, func(o client.Object) []string {
			if rec := o.(*v1alpha1.Termination); isOpenTeardown(rec) {
				return []string{keyOf(rec.Spec)}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func isOpenTeardown(rec *v1alpha1.Termination) bool {
	return rec.Spec.PolicyRef.Kind == v1alpha1.KindTeardownPolicy && !rec.Status.Phase.Finished()
}

func openRecords(ctx context.Context, c client.Reader, index, key string) ([]v1alpha1.Termination, error) {
	var records v1alpha1.TerminationList
	if err := c.List(ctx, &records, client.MatchingFields{index: key}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing records: %w", err)
	}
	return records.Items, nil
}

// policiesOf lists the policies that select the object. They must not be changed.
func (d Deps) policiesOf(ctx context.Context, c client.Reader, object *metav1.PartialObjectMetadata) ([]*v1alpha1.TeardownPolicy, error) {
	if d.Kinds.CanTarget(kinds.RefOf(object).Kind) != nil {
		return nil, nil
	}
	var all v1alpha1.TeardownPolicyList
	if err := c.List(ctx, &all, client.MatchingFields{byTargetNamespace: object.Namespace}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing policies: %w", err)
	}
	var selecting []*v1alpha1.TeardownPolicy
	for i := range all.Items {
		if policy := &all.Items[i]; kinds.Targeted(policy.Namespace, policy.Spec.Target).Matches(object) {
			selecting = append(selecting, policy)
		}
	}
	return selecting, nil
}

func (d Deps) selectTargets(ctx context.Context, policy *v1alpha1.TeardownPolicy) ([]*metav1.PartialObjectMetadata, error) {
	selection := kinds.Targeted(policy.Namespace, policy.Spec.Target)
	if err := d.Kinds.CanTarget(selection.Kind); err != nil {
		return nil, err
	}
	return d.Kinds.Select(ctx, selection)
}

// start runs once this replica leads, before any reconcile.
func (r *targetReconciler) start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[kinds.Ref]) error {
	r.queue, r.leadingSince, r.pods.lifetime = queue, time.Now(), ctx
	go r.lists.announce(ctx, queue.Add)
	return nil
}

func (r *targetReconciler) concerned(ctx context.Context, object *metav1.PartialObjectMetadata) []kinds.Ref {
	if policies, err := r.policiesOf(ctx, r.client, object); err == nil && len(policies) == 0 && !finalizer.Has(object, v1alpha1.FinalizerTeardown) {
		return nil
	}
	return []kinds.Ref{kinds.RefOf(object)}
}

// targetsOf lists what a policy holds. A kind that cannot be watched now is
// started by the policy's own controller, and its objects then arrive as new.
func (r *targetReconciler) targetsOf(ctx context.Context, policy client.Object) []kinds.Ref {
	var refs []kinds.Ref
	targets, _ := r.selectTargets(ctx, policy.(*v1alpha1.TeardownPolicy))
	for _, target := range targets {
		refs = append(refs, kinds.RefOf(target))
	}
	records, _ := openRecords(ctx, r.client, openByPolicy, string(policy.GetUID()))
	for i := range records {
		refs = append(refs, kinds.RefOfSubject(records[i].Spec.Subject))
	}
	return refs
}

func targetOfRecord(_ context.Context, object client.Object) []kinds.Ref {
	if rec := object.(*v1alpha1.Termination); isOpenTeardown(rec) {
		return []kinds.Ref{kinds.RefOfSubject(rec.Spec.Subject)}
	}
	return nil
}

func targetOfJob(_ context.Context, job client.Object) []kinds.Ref {
	if subject, ok := hook.SubjectOf(job); ok && (subject.Kind != "Pod" || subject.APIVersion != "v1") {
		return []kinds.Ref{kinds.RefOfSubject(subject)}
	}
	return nil
}
