// Package keep holds the objects that policies keep. Once deleted, one stays
// and works until the pods that used it are gone, or the teardown has finished.
//
// It stores nothing: who used an object follows from its deletion timestamp.
package keep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/wire/timing"
)

// EventKeepTimedOut is the reason of the warning that an object went while it was still needed.
const EventKeepTimedOut = "KeepTimedOut"

var serviceKind = schema.GroupKind{Kind: "Service"}

// Reconciler reconciles one kept object for all the policies that keep it.
type Reconciler struct {
	clock     clock.PassiveClock
	client    client.Client
	live      client.Reader
	kinds     *metawatch.Watcher
	gatherer  evidence.Gatherer
	revisions revision.Store
	events    events.EventRecorder
	standIns  standIns
	// published knows the stand-ins that exist, so that a Service without one costs no request.
	published *standInIndex
	held      heldSet
}

// Reconcile implements [reconcile.TypedReconciler].
func (k *Reconciler) Reconcile(ctx context.Context, ref metawatch.Ref) (reconcile.Result, error) {
	return requeue.Result(k.reconcile(ctx, ref))
}

func (k *Reconciler) reconcile(ctx context.Context, ref metawatch.Ref) (recheckIn time.Duration, err error) {
	object, err := k.kinds.Find(ctx, ref)
	if err != nil {
		return 0, err
	}
	if object != nil {
		claims, err := k.claims(ctx, object)
		if err != nil {
			return 0, err
		}
		if object.DeletionTimestamp == nil {
			err = k.protect(ctx, object, claims)
		} else if finalizer.Has(object, v1alpha1.FinalizerKeep) {
			k.held.add(ref)
			recheckIn, err = k.hold(ctx, object, claims)
		}
		if err != nil || recheckIn > 0 {
			return recheckIn, err
		}
	}
	k.held.remove(ref)
	if ref.Kind != serviceKind {
		return 0, nil
	}
	return k.retireStandIns(ctx, ref)
}

// protect gives a living object the finalizer ahead of time: one added during its delete is ignored.
func (k *Reconciler) protect(ctx context.Context, object *metav1.PartialObjectMetadata, claims []claim) error {
	if len(claims) == 0 {
		return kubeclient.RemoveFinalizers(ctx, k.client, object, v1alpha1.FinalizerKeep)
	}
	return kubeclient.AddFinalizer(ctx, k.client, object, v1alpha1.FinalizerKeep)
}

// hold keeps a deleted object working, or lets it go and returns zero.
func (k *Reconciler) hold(ctx context.Context, object *metav1.PartialObjectMetadata, claims []claim) (recheckIn time.Duration, err error) {
	var service *corev1.Service
	if metawatch.RefOf(object).Kind == serviceKind {
		if service, err = kubeclient.Find[corev1.Service](ctx, k.live, object.Namespace, object.Name); err != nil || service == nil {
			return 0, err
		}
	}
	deleted := object.DeletionTimestamp.Time
	var overdue *claim
	for _, c := range claims {
		n, err := k.need(ctx, c, deleted, service)
		if err != nil && k.clock.Since(deleted) < c.timeout {
			return 0, err
		} else if err != nil {
			n = ending // The timeout holds all the same, and for all we know the object is needed.
		}
		v := decide(n, k.clock.Since(deleted), c.timeout)
		if recheckIn = requeue.Sooner(recheckIn, v.recheckIn); v.overdue {
			overdue = &c
		}
	}
	if recheckIn > 0 && service != nil {
		return recheckIn, k.standIns.publish(ctx, service)
	} else if recheckIn > 0 {
		return recheckIn, nil
	}
	if err := kubeclient.RemoveFinalizers(ctx, k.client, object, v1alpha1.FinalizerKeep); err != nil {
		return 0, err
	}
	if overdue != nil {
		k.events.Eventf(overdue.policy, nil, corev1.EventTypeWarning, EventKeepTimedOut, "Release",
			"%s was released after %s while still needed; raise its timeout in keep", metawatch.RefOf(object), overdue.timeout)
	}
	return 0, nil
}

// retireStandIns removes the stand-ins of a Service that is not being held. One
// that was published for a delete which is still being admitted stays for now.
func (k *Reconciler) retireStandIns(ctx context.Context, ref metawatch.Ref) (recheckIn time.Duration, err error) {
	newest, found := k.published.newest(ref)
	if !found {
		return 0, nil
	}
	service, err := kubeclient.Find[corev1.Service](ctx, k.live, ref.Namespace, ref.Name)
	if err != nil {
		return 0, err
	}
	kept := service != nil && finalizer.Has(service, v1alpha1.FinalizerKeep)
	if kept && (service.DeletionTimestamp != nil || k.clock.Since(newest) < timing.AdmissionTimeout) {
		return recheck, k.standIns.publish(ctx, service)
	}
	return 0, k.standIns.apply(ctx, ref.Namespace, ref.Name, nil)
}

// Standing says how the objects that one policy keeps stand.
type Standing struct {
	// Reason and Message are for the policy's Ready condition. They are empty once every object has its finalizer.
	Reason, Message string
	// Kept names a deleted object that is being kept, if there is one. A deleted policy lingers until there is none.
	Kept string
	// RecheckIn is when to ask again if Reason is set. While Kept matters, ask every second.
	RecheckIn time.Duration
}

// Standing looks at what a policy of either kind keeps.
func (k *Reconciler) Standing(ctx context.Context, policy client.Object) (Standing, error) {
	var s Standing
	entries, err := k.entriesInForce(ctx, policy)
	if err != nil {
		return s, err
	}
	for _, keep := range entries {
		objects, err := k.selectKept(ctx, policy, keep)
		if unavailable := new(metawatch.UnavailableError); errors.As(err, &unavailable) {
			s.Reason, s.Message, s.RecheckIn = v1alpha1.ReasonKindUnavailable, unavailable.Error(), metawatch.UnavailableRecheck
		} else if err != nil {
			return s, err
		}
		for _, object := range objects {
			switch protected := finalizer.Has(object, v1alpha1.FinalizerKeep); {
			case object.DeletionTimestamp != nil && protected:
				s.Kept = metawatch.RefOf(object).String()
			case object.DeletionTimestamp == nil && !protected && s.Reason == "":
				s.Reason, s.RecheckIn = v1alpha1.ReasonPending, 100*time.Millisecond
				s.Message = fmt.Sprintf("%s does not have its finalizer yet", metawatch.RefOf(object))
			}
		}
	}
	if i := slices.IndexFunc(entriesOf(policy), func(keep v1alpha1.Keep) bool { return metawatch.Kept("", keep).Empty() }); i >= 0 {
		s.Reason, s.Message = v1alpha1.ReasonEmptySelector, fmt.Sprintf("spec.keep[%d].selector is empty, so it selects nothing; give it a label, or use name", i)
	}
	return s, nil
}

func (k *Reconciler) selectKept(ctx context.Context, policy client.Object, keep v1alpha1.Keep) ([]*metav1.PartialObjectMetadata, error) {
	selection := metawatch.Kept(policy.GetNamespace(), keep)
	if err := k.kinds.CanKeep(selection.Kind); err != nil {
		return nil, err
	}
	return k.kinds.Select(ctx, selection)
}
