package teardown

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/policy/binding"
)

// Changes enqueues the policies that select an object whenever that object changes.
func (r *Reconciler) Changes() source.Source {
	return metawatch.Source(r.Kinds, func(ctx context.Context, object *metav1.PartialObjectMetadata) []reconcile.Request {
		policies, _ := r.policiesOf(ctx, object) // The cache fails only during shutdown.
		var requests []reconcile.Request
		for _, policy := range policies {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(policy)})
		}
		return requests
	})
}

// FirstPending returns a target that is not deleted and still lacks its finalizer or its stored history, or nil.
func (r *Reconciler) FirstPending(ctx context.Context, targets []*metav1.PartialObjectMetadata) (*metav1.PartialObjectMetadata, error) {
	for _, target := range targets {
		_, stored, err := r.histories.Of(ctx, target)
		if err != nil {
			return nil, err
		}
		if target.DeletionTimestamp == nil && (!hasFinalizer(target) || !stored) {
			return target, nil
		}
	}
	return nil, nil
}

// DependsOn reports whether the target has its finalizer because of a policy that is no longer in force.
func (r *Reconciler) DependsOn(ctx context.Context, target *metav1.PartialObjectMetadata, policy *v1alpha1.TeardownPolicy, now time.Time) (bool, error) {
	if !hasFinalizer(target) {
		return false, nil
	}
	if target.DeletionTimestamp == nil {
		others, err := r.policiesOf(ctx, target)
		return !slices.ContainsFunc(others, func(other *v1alpha1.TeardownPolicy) bool { return binding.InForce(other, now) }), err
	}
	if !owes(policy, target) {
		return false, nil
	}
	draft, err := r.Records.Open(ctx, blankRecord(policy, target))
	if err != nil {
		return false, err
	}
	h, _, err := r.histories.Of(ctx, target)
	return !(&teardown{Draft: draft, policy: policy}).hasFinished(h), err
}

func hasFinalizer(target *metav1.PartialObjectMetadata) bool {
	return finalizer.Has(target, v1alpha1.FinalizerTeardown)
}
