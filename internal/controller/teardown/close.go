package teardown

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
)

// closeReleased ends the records of a target that someone has freed in the middle
// of its teardown. Where that is in doubt it leaves them, and says when to look again.
func (r *targetReconciler) closeReleased(ctx context.Context, ref kinds.Ref) (recheckIn time.Duration, err error) {
	records, err := openRecords(ctx, r.client, openByTarget, ref.String())
	if err != nil {
		return 0, err
	}
	for i := range records {
		if held, err := r.mayBeHeld(ctx, records[i].Spec); err != nil || held {
			return kinds.UnavailableRecheck, err
		}
	}
	return 0, r.closeRecords(ctx, ref, nil, "the target was released before this had run")
}

// mayBeHeld reads live, since what is closed never runs. A target that we may
// not read counts as held until its policy is deleted.
func (r *targetReconciler) mayBeHeld(ctx context.Context, spec v1alpha1.TerminationSpec) (bool, error) {
	s := spec.Subject
	target := kube.Metadata(schema.FromAPIVersionAndKind(s.APIVersion, s.Kind))
	switch err := r.live.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Name}, target); {
	case apierrors.IsNotFound(err) || meta.IsNoMatchError(err):
		return false, nil
	case apierrors.IsForbidden(err):
		policy, err := kube.Find[v1alpha1.TeardownPolicy](ctx, r.client, spec.PolicyRef.Namespace, spec.PolicyRef.Name)
		return policy != nil && policy.UID == spec.PolicyRef.UID && policy.DeletionTimestamp == nil, err
	case err != nil:
		return false, fmt.Errorf("reading %s: %w", kinds.RefOfSubject(s), err)
	}
	return target.UID == s.UID && target.DeletionTimestamp != nil && isHeld(target), nil
}

// closeRecords ends the target's open records, except for those of these teardowns.
func (r *targetReconciler) closeRecords(ctx context.Context, ref kinds.Ref, except []*teardown, why string) error {
	records, err := openRecords(ctx, r.client, openByTarget, ref.String())
	if err != nil {
		return err
	}
	for i := range records {
		draft := r.Records.Edit(records[i].DeepCopy())
		rec := draft.Record
		isIt := func(t *teardown) bool { return client.ObjectKeyFromObject(t.Record) == client.ObjectKeyFromObject(rec) }
		if rec.Status.Phase.Finished() || slices.ContainsFunc(except, isIt) {
			continue
		}
		now := time.Now()
		hook.Abandon(rec, why, now)
		record.Finish(rec, now)
		if err := draft.Save(ctx); err != nil {
			return err
		}
		if err := r.Hooks.Sweep(ctx, rec); err != nil {
			return fmt.Errorf("stopping the hooks of %s: %w", ref, err)
		}
	}
	return nil
}
