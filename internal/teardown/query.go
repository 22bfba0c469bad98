package teardown

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/metawatch"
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
	var records v1alpha1.TerminationList
	if err := c.List(ctx, &records, client.MatchingFields{openByTarget: target.String()}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing records: %w", err)
	}
	return records.Items, nil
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
