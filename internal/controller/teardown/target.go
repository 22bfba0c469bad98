package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/record"
)

// targetReconciler holds one target for all of its policies.
type targetReconciler struct {
	Deps
	client client.Client
	live   client.Reader
	pods   *podWatches
	lists  *nodeLists

	// memories holds a *memory for each target that is being torn down.
	memories sync.Map

	queue        workqueue.TypedRateLimitingInterface[kinds.Ref]
	leadingSince time.Time
}

// Reconcile implements [reconcile.TypedReconciler].
func (r *targetReconciler) Reconcile(ctx context.Context, ref kinds.Ref) (reconcile.Result, error) {
	return kinds.Result(r.reconcile(ctx, ref))
}

func (r *targetReconciler) reconcile(ctx context.Context, ref kinds.Ref) (recheckIn time.Duration, err error) {
	object, err := r.Kinds.Find(ctx, ref)
	if err != nil && !kinds.IsUnavailable(err) {
		return 0, err
	}
	if object != nil && object.DeletionTimestamp != nil && isHeld(object) {
		return r.tearDown(ctx, object)
	}
	if err := r.closeReleased(ctx, ref); err != nil {
		return 0, err
	}
	if object == nil || object.DeletionTimestamp != nil {
		return 0, r.forget(ctx, ref)
	}
	return r.protect(ctx, object)
}

// protect gives a living target the finalizer, or frees one that no policy selects.
func (r *targetReconciler) protect(ctx context.Context, object *metav1.PartialObjectMetadata) (recheckIn time.Duration, err error) {
	policies, err := r.policiesOf(ctx, r.client, object)
	if err != nil {
		return 0, err
	}
	now, ref := time.Now(), kinds.RefOf(object)
	policies = slices.DeleteFunc(policies, func(p *v1alpha1.TeardownPolicy) bool { return !inForce(p, now) })
	needsNodes := false
	for _, policy := range policies {
		needsNodes = needsNodes || usesEachNode(policy.Spec)
		if policy.DeletionTimestamp != nil {
			recheckIn = kinds.Sooner(recheckIn, lingerEnd(policy).Sub(now))
		}
	}
	// The nodes come first, so that a policy which is Ready has them stored.
	var nodesErr error
	if needsNodes {
		nodesErr = r.trackNodes(ctx, object)
	} else {
		nodesErr = r.forget(ctx, ref)
	}
	if len(policies) == 0 {
		return 0, errors.Join(nodesErr, finalizer.Remove(ctx, r.client, object, v1alpha1.FinalizerTeardown))
	}
	return recheckIn, errors.Join(nodesErr, finalizer.Add(ctx, r.client, object, v1alpha1.FinalizerTeardown))
}

func usesEachNode(spec v1alpha1.TeardownPolicySpec) bool {
	return hook.UsesEachNode(spec.Before) || hook.UsesEachNode(spec.After)
}

func (r *targetReconciler) trackNodes(ctx context.Context, object *metav1.PartialObjectMetadata) error {
	watch := r.pods.find(object)
	if watch == nil {
		w, err := readWorkload(ctx, r.live, object)
		if err != nil || w == nil {
			return err
		}
		if watch, err = r.pods.watch(w, r.waker(kinds.RefOf(object), podDebounce)); err != nil {
			return err
		}
	}
	seen, err := watch.look(ctx)
	if err != nil {
		return err
	}
	if _, err := r.lists.extend(ctx, object, seen.nodes, dropDeletedOnWrite); err != nil {
		return err
	}
	watch.stored(seen)
	return nil
}

// podDebounce lets one pass see many pods come or go.
const podDebounce = 100 * time.Millisecond

func (r *targetReconciler) waker(ref kinds.Ref, after time.Duration) func() {
	return func() { r.queue.AddAfter(ref, after) }
}

// forget drops what is only kept for a target that needs it.
func (r *targetReconciler) forget(ctx context.Context, ref kinds.Ref) error {
	r.pods.stop(ref)
	r.memories.Delete(ref)
	return r.lists.remove(ctx, ref)
}

// closeReleased ends the records of a target that someone has freed in the middle of its teardown.
func (r *targetReconciler) closeReleased(ctx context.Context, ref kinds.Ref) error {
	records, err := openRecords(ctx, r.client, openByTarget, ref.String())
	if err != nil {
		return err
	}
	// What is closed never runs, so the cache's word is not enough.
	for i := range records {
		s := records[i].Spec.Subject
		target, _, err := readRef(ctx, r.live, s.Namespace, metav1.OwnerReference{APIVersion: s.APIVersion, Kind: s.Kind, Name: s.Name, UID: s.UID})
		if err != nil {
			return err
		}
		if target != nil && target.DeletionTimestamp != nil && isHeld(target) {
			return fmt.Errorf("the cache does not show yet that %s is deleted", ref)
		}
	}
	return r.closeRecords(ctx, ref, nil, "the target was released before this had run")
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
		hook.Abandon(rec, why)
		record.Finish(rec, time.Now())
		if err := draft.Save(ctx); err != nil {
			return err
		}
		if err := r.Hooks.Sweep(ctx, rec); err != nil {
			return fmt.Errorf("stopping the hooks of %s: %w", ref, err)
		}
	}
	return nil
}
