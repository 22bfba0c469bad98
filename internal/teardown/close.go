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
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/record"
)

const wasReleased = "the target was released before this had run"

// closeReleased ends the records of a target that has lost the finalizer in the middle
// of its teardown. While one is left open, it says when to check again.
func (r *Reconciler) closeReleased(ctx context.Context, ref metawatch.Ref) (recheckIn time.Duration, err error) {
	records, err := openRecords(ctx, r.client, ref)
	if err != nil {
		return 0, err
	}
	for i := range records {
		subject := records[i].Spec.Subject
		kind, err := r.Kinds.Served(ctx, ref.Kind)
		if err != nil {
			kind = schema.FromAPIVersionAndKind(subject.APIVersion, subject.Kind)
		}
		if waits, err := r.mayStillWait(ctx, kind, records[i].Spec); err != nil || waits {
			return metawatch.UnavailableRecheck, err
		}
	}
	return r.closeRecords(ctx, ref, nil, wasReleased)
}

// mayStillWait reports whether a deleted target may still have the finalizer. It reads from the API server, since a closed
// record never runs. A target that we may not read, or whose kind is not served, counts until its policy is deleted.
func (r *Reconciler) mayStillWait(ctx context.Context, kind schema.GroupVersionKind, spec v1alpha1.TerminationSpec) (bool, error) {
	s, target := spec.Subject, kube.Metadata(kind)
	switch err := r.live.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.Name}, target); {
	case kube.IsGone(err, s.Name):
		return false, nil
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || meta.IsNoMatchError(err):
		policy, err := kubeclient.Find[v1alpha1.TeardownPolicy](ctx, r.client, spec.PolicyRef.Namespace, spec.PolicyRef.Name)
		return policy != nil && policy.UID == spec.PolicyRef.UID && policy.DeletionTimestamp == nil, err
	case err != nil:
		return false, fmt.Errorf("reading %s: %w", metawatch.RefOfSubject(s), err)
	}
	return target.UID == s.UID && target.DeletionTimestamp != nil && hasFinalizer(target), nil
}

// closeRecords gives up the hooks of the target's open records, except for those of
// these teardowns. While the pod of one has yet to stop, it says when to look again.
func (r *Reconciler) closeRecords(ctx context.Context, ref metawatch.Ref, except []*teardown, why string) (recheckIn time.Duration, err error) {
	records, err := openRecords(ctx, r.client, ref)
	if err != nil {
		return 0, err
	}
	for i := range records {
		draft := r.Records.Edit(records[i].DeepCopy())
		rec := draft.Record
		isIt := func(t *teardown) bool { return client.ObjectKeyFromObject(t.Record) == client.ObjectKeyFromObject(rec) }
		if rec.Status.Phase.Finished() || slices.ContainsFunc(except, isIt) {
			continue
		}
		now := r.Clock.Now()
		hook.Abandon(rec, why, now)
		stopsIn, err := r.finishOnceStopped(ctx, rec, now)
		if err != nil {
			return 0, err
		}
		if err := draft.Save(ctx); err != nil {
			return 0, err
		}
		if err := r.Hooks.Sweep(ctx, rec); err != nil {
			return 0, fmt.Errorf("stopping the hooks of %s: %w", ref, err)
		}
		recheckIn = requeue.Sooner(recheckIn, stopsIn)
	}
	return recheckIn, nil
}

// finishOnceStopped finishes a record whose hooks have all ended or, while the pod of one may still run, says when to look again.
func (r *Reconciler) finishOnceStopped(ctx context.Context, rec *v1alpha1.Termination, now time.Time) (recheckIn time.Duration, err error) {
	progress, err := r.Hooks.AwaitStopped(ctx, rec)
	if err != nil {
		return 0, err
	}
	if !progress.Done {
		rec.Status.Stage = v1alpha1.TeardownClosing
		showWait(rec, progress)
		return progress.RecheckIn, nil
	}
	rec.Status.Stage = ""
	record.Finish(rec, now)
	return 0, nil
}
