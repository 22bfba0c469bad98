package teardown

import (
	"context"
	"fmt"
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
	"postlude.dev/postlude/internal/record/store"
)

// The indexes of the cache.
const (
	// byTargetNamespace finds policies.
	byTargetNamespace = "teardown.targetNamespace"
	// openByTarget finds the records of teardowns under way.
	openByTarget = "teardown.openByTarget"
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	err := indexer.IndexField(ctx, &v1alpha1.TeardownPolicy{}, byTargetNamespace, func(o client.Object) []string {
		return []string{o.(*v1alpha1.TeardownPolicy).TargetNamespace()}
	})
	if err != nil {
		return err
	}
	return indexer.IndexField(ctx, &v1alpha1.Termination{}, openByTarget, func(o client.Object) []string {
		if rec := o.(*v1alpha1.Termination); isOpenTeardown(rec) {
			return []string{metawatch.RefOfSubject(rec.Spec.Subject).String()}
		}
		return nil
	})
}

func isOpenTeardown(rec *v1alpha1.Termination) bool {
	return rec.Spec.PolicyRef.Kind == v1alpha1.KindTeardownPolicy && !rec.Status.Phase.Finished()
}

func openRecords(ctx context.Context, c client.Reader, target metawatch.Ref) ([]v1alpha1.Termination, error) {
	return store.List(ctx, c, openByTarget, target.String())
}

// policiesFor lists the policies that look for targets of this one's kind in its namespace. They must not be changed.
func (r *Reconciler) policiesFor(ctx context.Context, target metawatch.Ref) ([]*v1alpha1.TeardownPolicy, error) {
	if r.Kinds.CanTarget(target.Kind) != nil {
		return nil, nil
	}
	var all v1alpha1.TeardownPolicyList
	if err := r.client.List(ctx, &all, client.MatchingFields{byTargetNamespace: target.Namespace}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing policies: %w", err)
	}
	var policies []*v1alpha1.TeardownPolicy
	for i := range all.Items {
		if policy := &all.Items[i]; selectionOf(policy).Kind == target.Kind {
			policies = append(policies, policy)
		}
	}
	return policies, nil
}

// policiesOf lists the policies that select the object. They must not be changed.
func (r *Reconciler) policiesOf(ctx context.Context, object *metav1.PartialObjectMetadata) ([]*v1alpha1.TeardownPolicy, error) {
	policies, err := r.policiesFor(ctx, metawatch.RefOf(object))
	return slices.DeleteFunc(policies, func(policy *v1alpha1.TeardownPolicy) bool { return !selectionOf(policy).Matches(object) }), err
}

func selectionOf(policy *v1alpha1.TeardownPolicy) metawatch.Selection {
	return metawatch.Targeted(policy.Namespace, policy.Spec.Target)
}

// Of lists the objects that a policy selects.
func (r *Reconciler) Of(ctx context.Context, policy *v1alpha1.TeardownPolicy) ([]*metav1.PartialObjectMetadata, error) {
	selection := selectionOf(policy)
	if err := r.Kinds.CanTarget(selection.Kind); err != nil {
		return nil, err
	}
	return r.Kinds.Select(ctx, selection)
}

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
