package teardown

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
)

// The indexes of the cache.
const (
	// byTargetNamespace finds policies.
	byTargetNamespace = "teardown.targetNamespace"
	// openByTarget and openByPolicy find the records of teardowns under way.
	openByTarget = "teardown.openByTarget"
	openByPolicy = "teardown.openByPolicy"
)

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
