package keep

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/record/store"
)

// openByPolicy is the index of the cache that finds unfinished records by the UID of their policy.
const openByPolicy = "keep.openByPolicy"

func policyOfOpenRecord(object client.Object) []string {
	if rec := object.(*v1alpha1.Termination); rec.Spec.Container == "" && !rec.Status.Phase.Finished() {
		return []string{string(rec.Spec.PolicyRef.UID)}
	}
	return nil
}

// OpenRecords lists the records of the policy's pods or targets that have yet to finish. They must not be changed.
func OpenRecords(ctx context.Context, cached client.Reader, policy client.Object) ([]v1alpha1.Termination, error) {
	return store.List(ctx, cached, openByPolicy, string(policy.GetUID()))
}

// entriesOf returns the policy's keep as it is now.
func entriesOf(policy client.Object) []v1alpha1.Keep {
	switch policy := policy.(type) {
	case *v1alpha1.TerminationPolicy:
		return policy.Spec.Keep
	case *v1alpha1.TeardownPolicy:
		return policy.Spec.Keep
	}
	return nil
}

// entriesAsOf returns the policy's keep in the version that ref names.
func (k *Reconciler) entriesAsOf(ctx context.Context, policy client.Object, ref v1alpha1.PolicyReference) ([]v1alpha1.Keep, error) {
	switch policy := policy.(type) {
	case *v1alpha1.TerminationPolicy:
		spec, err := revision.AsOf(ctx, k.revisions, policy, policy.Spec, ref)
		return spec.Keep, err
	case *v1alpha1.TeardownPolicy:
		spec, err := revision.AsOf(ctx, k.revisions, policy, policy.Spec, ref)
		return spec.Keep, err
	}
	return nil, nil
}

// entriesInForce returns the policy's keep as it is now, and in each version that
// an unfinished record refers to, since the hooks of that revision need what it keeps.
func (k *Reconciler) entriesInForce(ctx context.Context, policy client.Object) ([]v1alpha1.Keep, error) {
	entries := entriesOf(policy)
	records, err := OpenRecords(ctx, k.client, policy)
	if err != nil {
		return entries, err
	}
	read := sets.New(policy.GetGeneration())
	for i := range records {
		ref := records[i].Spec.PolicyRef
		if read.Has(ref.Generation) {
			continue
		}
		read.Insert(ref.Generation)
		earlier, err := k.entriesAsOf(ctx, policy, ref)
		if err != nil {
			return entries, err
		}
		entries = slices.Concat(entries, earlier)
	}
	return entries, nil
}
