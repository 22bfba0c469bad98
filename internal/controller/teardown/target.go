package teardown

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/controller/pace"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/hook"
)

// targetReconciler holds one target for all of its policies.
type targetReconciler struct {
	Deps
	client client.Client
	live   client.Reader
	pods   *podWatches
	lists  *nodeLists

	memories memories

	queue        workqueue.TypedRateLimitingInterface[kinds.Ref]
	leadingSince time.Time
}

// Reconcile implements [reconcile.TypedReconciler].
func (r *targetReconciler) Reconcile(ctx context.Context, ref kinds.Ref) (reconcile.Result, error) {
	return pace.Result(r.reconcile(ctx, ref))
}

func (r *targetReconciler) reconcile(ctx context.Context, ref kinds.Ref) (recheckIn time.Duration, err error) {
	object, err := r.Kinds.Find(ctx, ref)
	if err != nil && !kinds.IsUnavailable(err) {
		return 0, err
	}
	if object != nil && object.DeletionTimestamp != nil && isHeld(object) {
		return r.tearDown(ctx, object)
	}
	if recheckIn, err := r.closeReleased(ctx, ref); err != nil || recheckIn > 0 {
		return recheckIn, err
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
			recheckIn = pace.Sooner(recheckIn, lingerEnd(policy).Sub(now))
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
	r.memories.drop(ref)
	return r.lists.remove(ctx, ref)
}
