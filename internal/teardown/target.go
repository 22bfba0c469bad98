package teardown

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/teardown/history"
)

// Reconciler reconciles one target for all of its policies.
type Reconciler struct {
	Deps
	client    client.Client
	live      client.Reader
	pods      *podWatches
	histories *history.Store

	queue        workqueue.TypedRateLimitingInterface[metawatch.Ref]
	leadingSince time.Time
}

// Reconcile implements [reconcile.TypedReconciler].
func (r *Reconciler) Reconcile(ctx context.Context, ref metawatch.Ref) (reconcile.Result, error) {
	return requeue.Result(r.reconcile(ctx, ref))
}

func (r *Reconciler) reconcile(ctx context.Context, ref metawatch.Ref) (recheckIn time.Duration, err error) {
	object, err := r.Kinds.Find(ctx, ref)
	unavailable := metawatch.IsUnavailable(err)
	if err != nil && !unavailable {
		return 0, err
	}
	if object != nil && object.DeletionTimestamp != nil && hasFinalizer(object) {
		return r.tearDown(ctx, object)
	}
	if recheckIn, err := r.closeReleased(ctx, ref); err != nil || recheckIn > 0 {
		return recheckIn, err
	}
	if unavailable {
		// The target may well exist, so its history stays for as long as a policy may want it.
		if policies, err := r.policiesFor(ctx, ref); err != nil || len(policies) > 0 {
			return metawatch.UnavailableRecheck, err
		}
	}
	if object == nil || object.DeletionTimestamp != nil {
		return 0, r.forget(ctx, ref)
	}
	return r.syncFinalizer(ctx, object)
}

// syncFinalizer adds the finalizer to a target that is not deleted, or removes it if no policy selects the target.
func (r *Reconciler) syncFinalizer(ctx context.Context, object *metav1.PartialObjectMetadata) (recheckIn time.Duration, err error) {
	policies, err := r.policiesOf(ctx, object)
	if err != nil {
		return 0, err
	}
	now, ref := r.Clock.Now(), metawatch.RefOf(object)
	policies = slices.DeleteFunc(policies, func(p *v1alpha1.TeardownPolicy) bool { return !binding.InForce(p, now) })
	if len(policies) == 0 {
		return 0, errors.Join(r.forget(ctx, ref), kubeclient.RemoveFinalizers(ctx, r.client, object, v1alpha1.FinalizerTeardown))
	}
	for _, policy := range policies {
		if policy.DeletionTimestamp != nil {
			recheckIn = requeue.Sooner(recheckIn, binding.LingerEnd(policy).Sub(now))
		}
	}
	if err := kubeclient.AddFinalizer(ctx, r.client, object, v1alpha1.FinalizerTeardown); err != nil {
		return 0, err
	}
	return recheckIn, r.track(ctx, object, now)
}

// track updates the marker and the history of a target that is not deleted.
func (r *Reconciler) track(ctx context.Context, object *metav1.PartialObjectMetadata, now time.Time) error {
	watch := r.pods.find(object)
	if watch == nil {
		w, err := readWorkload(ctx, r.live, object)
		if err != nil || w == nil {
			return err
		}
		if watch, err = r.pods.watch(w, r.waker(metawatch.RefOf(object), podDebounce)); err != nil {
			return err
		}
	}
	seen, err := watch.snapshot(ctx)
	if err != nil {
		return err
	}
	h, _, err := r.histories.Of(ctx, object)
	if err != nil {
		return err
	}
	h = h.With(history.Observation{Snapshot: seen, Node: r.nodeFinder(ctx), Now: now})
	var markErr error // A quota may refuse the marker, and the rest must go on without it.
	h.Marked, markErr = r.mark(ctx, object, h.Marked)
	if err := r.histories.Save(ctx, h); err != nil {
		return err
	}
	watch.forgetGone(seen)
	return markErr
}

// nodeFinder returns a function that finds a node, or nil if that was deleted. One that cannot be read counts as working.
func (r *Reconciler) nodeFinder(ctx context.Context) func(name string) *corev1.Node {
	return func(name string) *corev1.Node {
		node, err := kubeclient.Find[corev1.Node](ctx, r.client, "", name)
		if err != nil {
			return &corev1.Node{}
		}
		return node
	}
}

// podDebounce lets one pass see many pods come or go.
const podDebounce = 100 * time.Millisecond

func (r *Reconciler) waker(ref metawatch.Ref, after time.Duration) func() {
	return func() { r.queue.AddAfter(ref, after) }
}

// forget stops the watch of a target's pods, and removes its history and its marker.
func (r *Reconciler) forget(ctx context.Context, ref metawatch.Ref) error {
	r.pods.stop(ref)
	// In this order, since a history that says "marked" makes a missing marker a foreground delete.
	if err := r.histories.Remove(ctx, ref); err != nil {
		return err
	}
	return r.unmark(ctx, r.client, ref)
}
