// Package policycontroller puts a TerminationPolicy in force, counts its pods, and lets a
// deleted one go once nothing depends on it.
package policycontroller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/policy/revision"
)

// countDelay gathers the changes of many pods into one write of the status.
const countDelay = 2 * time.Second

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Reconciler is the controller.
type Reconciler struct {
	// Client reads from the cache.
	Client    client.Client
	Pods      *tracker.Pods
	Revisions revision.Store
	Keep      *keep.Reconciler
}

// Setup adds the controller to the manager.
func (r *Reconciler) Setup(mgr manager.Manager) error {
	pods := source.Func(func(ctx context.Context, q queue) error {
		return r.Pods.Subscribe(ctx, func(pod *corev1.Pod) {
			q.AddAfter(reconcile.Request{NamespacedName: tracker.PolicyOf(pod)}, countDelay)
		})
	})
	// Only a new generation is urgent. While pods come and go, each write of the status would lead straight to the next.
	updates := handler.Funcs{UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
		q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(e.ObjectNew)}, countDelay)
	}}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.TerminationPolicy{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.TerminationPolicy{}, updates).
		WatchesRawSource(pods).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: requeue.Backoff[reconcile.Request]()}).
		Complete(r)
}

// Reconcile brings one policy up to date.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	policy, err := kubeclient.Find[v1alpha1.TerminationPolicy](ctx, r.Client, request.Namespace, request.Name)
	if err != nil || policy == nil {
		return reconcile.Result{}, err
	}
	return requeue.Result(r.reconcile(ctx, policy))
}

func (r *Reconciler) reconcile(ctx context.Context, policy *v1alpha1.TerminationPolicy) (recheckIn time.Duration, err error) {
	if err := kubeclient.AddFinalizer(ctx, r.Client, policy, v1alpha1.FinalizerPolicy); err != nil {
		return 0, err
	}
	if err := revision.Save(ctx, r.Revisions, policy, policy.Spec); err != nil {
		return 0, err
	}
	kept, err := r.Keep.Standing(ctx, policy)
	if err != nil {
		return 0, err
	}
	next := assess(policy, r.Pods.Of(client.ObjectKeyFromObject(policy)), kept, time.Now())
	if next.Release {
		return 0, kubeclient.RemoveFinalizers(ctx, r.Client, policy, v1alpha1.FinalizerPolicy)
	}
	return next.RecheckIn, r.saveStatus(ctx, policy, next)
}

func (r *Reconciler) saveStatus(ctx context.Context, policy *v1alpha1.TerminationPolicy, next assessment) error {
	before := policy.Status.DeepCopy()
	status := &policy.Status
	status.CurrentPods, status.OutdatedPods, status.UnprotectedPods = next.Current, next.Outdated, next.Unprotected
	next.Ready.Type, next.Ready.ObservedGeneration = v1alpha1.ConditionReady, policy.Generation
	meta.SetStatusCondition(&status.Conditions, next.Ready)
	if equality.Semantic.DeepEqual(before, status) {
		return nil
	}
	if err := r.Client.Status().Update(ctx, policy); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("saving the status: %w", err)
	}
	return nil
}
