package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/pod/delivery/fitness"
	"postlude.dev/postlude/internal/pod/inject"
)

const (
	// annotationSetup on a trial pod is its node's setup when it began.
	annotationSetup = "postlude.dev/setup"
	// maxTrials keeps an install from pulling the image to every node at once.
	maxTrials = 50
	// eventsRecheck is how soon a pod's events are read again. They are not watched.
	eventsRecheck = 2 * time.Second
)

// trier runs a trial pod for each delivery on each node, one after the other, and stores what they show.
type trier struct {
	Options
	chooser *Chooser
}

func (t *trier) setup(mgr manager.Manager, trials cache.Cache, apiServerChanged <-chan event.GenericEvent) error {
	itsNode := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: object.GetAnnotations()[annotationNode]}}}
	})
	everyNode := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
		for _, n := range t.chooser.cluster(ctx, anyAge).Nodes {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: n.Name}})
		}
		return requests
	})
	return builder.ControllerManagedBy(mgr).
		Named("trial").
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: requeue.Backoff[reconcile.Request]()}).
		For(&corev1.Node{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return !isHeartbeat(e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node))
		}})).
		WatchesRawSource(source.Kind[client.Object](trials, &corev1.Pod{}, itsNode)).
		WatchesRawSource(source.Kind[client.Object](trials, &corev1.ConfigMap{}, itsNode)).
		WatchesRawSource(source.Channel(apiServerChanged, everyNode)).
		Complete(t)
}

// Reconcile makes at most one write for a node, whose event brings the next pass.
func (t *trier) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	return requeue.Result(t.advance(ctx, request.Name))
}

func (t *trier) advance(ctx context.Context, name string) (recheckIn time.Duration, err error) {
	store := t.chooser.store
	n, nodeErr := t.chooser.assess(ctx, name)
	trial, trialErr := kubeclient.Find[corev1.Pod](ctx, store.client, t.Owner.Namespace, nameFor(name))
	if err := errors.Join(nodeErr, trialErr); err != nil {
		return 0, err
	}
	var wanted inject.Delivery
	if n != nil {
		wanted = t.chooser.rules(ctx, anyAge).NextTrial(*n)
	}
	switch {
	case trial != nil && wanted != "" && trial.Labels[labelTrial] == string(wanted) && trial.Annotations[annotationSetup] == fitness.SetupOf(n.Node):
		return t.judge(ctx, *n, wanted, trial)
	case trial != nil:
		return 0, t.remove(ctx, trial)
	case n == nil:
		return 0, store.remove(ctx, name)
	case wanted != "":
		return t.start(ctx, *n, wanted)
	}
	return 0, nil
}

func (t *trier) start(ctx context.Context, n fitness.Node, delivery inject.Delivery) (recheckIn time.Duration, err error) {
	store, now := t.chooser.store, t.Clock.Now()
	var trials corev1.PodList
	if err := store.client.List(ctx, &trials, client.UnsafeDisableDeepCopy); err != nil {
		return 0, fmt.Errorf("listing trial pods: %w", err)
	}
	stalled := func(trial corev1.Pod) bool { return now.Sub(trial.CreationTimestamp.Time) >= fitness.TrialTimeout }
	if len(slices.DeleteFunc(trials.Items, stalled)) >= maxTrials {
		return eventsRecheck, nil
	}
	agent := t.Agent
	agent.Delivery = delivery
	trial := &corev1.Pod{ObjectMeta: store.metadata(n.Name, string(delivery)), Spec: inject.Trial(agent)}
	trial.Spec.NodeName = n.Name
	trial.Annotations[annotationSetup] = fitness.SetupOf(n.Node)
	trial.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "true"
	switch err := store.client.Create(ctx, trial); {
	case isRefusal(err):
		return fitness.TrialTimeout, t.record(ctx, n, delivery, fitness.Verdict{Outcome: fitness.Stalled, Why: "its trial pod was refused: " + err.Error(), At: now})
	case err != nil:
		return 0, fmt.Errorf("creating a trial pod: %w", err)
	}
	return 0, nil
}

func (t *trier) judge(ctx context.Context, n fitness.Node, delivery inject.Delivery, trial *corev1.Pod) (recheckIn time.Duration, err error) {
	events, err := t.eventsIfTelling(ctx, trial)
	if err != nil {
		return 0, err
	}
	now := t.Clock.Now()
	switch verdict := fitness.Judge(trial, events, now); {
	case verdict.Outcome == fitness.Untried:
		return eventsRecheck, nil
	case verdict.Outcome != n.Verdicts[delivery].Outcome:
		return 0, t.record(ctx, n, delivery, verdict)
	case kube.Finished(trial) && now.Sub(trial.CreationTimestamp.Time) >= fitness.TrialTimeout:
		return 0, t.remove(ctx, trial) // The kubelet goes on trying only with a pod that has not finished.
	}
	return fitness.TrialTimeout, nil
}

func (t *trier) record(ctx context.Context, n fitness.Node, delivery inject.Delivery, verdict fitness.Verdict) error {
	if n.Verdicts[delivery].Outcome == verdict.Outcome {
		return nil
	}
	return t.chooser.store.save(ctx, n.Node, delivery, verdict)
}

// remove does not wait for the node, which may be gone.
func (t *trier) remove(ctx context.Context, trial *corev1.Pod) error {
	if err := t.chooser.store.client.Delete(ctx, trial, client.Preconditions{UID: &trial.UID}, client.GracePeriodSeconds(0)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting a trial pod: %w", err)
	}
	return nil
}

// eventsIfTelling reads a pod's events only at the stage where they can show a symptom.
func (o Options) eventsIfTelling(ctx context.Context, pod *corev1.Pod) ([]corev1.Event, error) {
	if inject.DeliveryOf(&pod.Spec) != inject.Mounted || !fitness.AwaitsVolumes(pod) {
		return nil, nil
	}
	return o.EventsOf(ctx, pod)
}
