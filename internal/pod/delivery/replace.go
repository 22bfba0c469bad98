package delivery

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/pod/delivery/fitness"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/reason"
)

// EventAgentUnavailable is the warning about a pod whose node cannot give it the agent.
const EventAgentUnavailable = "AgentUnavailable"

// longestRecheck bounds the pause between looks at a pod that is slow to start, which grows with its age.
const longestRecheck = time.Minute

// replacer deletes the pods that are stuck on a node for their delivery, so that their owners create ones that fit.
type replacer struct {
	Options
	chooser *Chooser
	writer  client.Writer
	live    client.Reader
}

func (r *replacer) setup(mgr manager.Manager) error {
	starting := func(ctx context.Context, q workqueue.TypedRateLimitingInterface[types.UID]) error {
		return r.Pods.Subscribe(ctx, func(pod *corev1.Pod) {
			if fitness.IsStarting(pod) {
				q.AddAfter(pod.UID, eventsRecheck) // Most have started by then.
			}
		})
	}
	return builder.TypedControllerManagedBy[types.UID](mgr).
		Named("stuck-pod").
		WithOptions(controller.TypedOptions[types.UID]{MaxConcurrentReconciles: 4, RateLimiter: requeue.Backoff[types.UID]()}).
		WatchesRawSource(source.TypedFunc[types.UID](starting)).
		Complete(r)
}

// Reconcile looks at a pod until all of its containers have started.
func (r *replacer) Reconcile(ctx context.Context, uid types.UID) (reconcile.Result, error) {
	seen := r.Pods.Get(uid)
	if seen.Gone() || !fitness.IsStarting(seen.Pod) {
		return reconcile.Result{}, nil
	}
	settled, err := r.examine(ctx, seen.Pod)
	if settled {
		return requeue.Result(0, err)
	}
	return requeue.Result(min(max(r.Clock.Since(seen.Pod.Status.StartTime.Time)/4, eventsRecheck), longestRecheck), err)
}

// examine reports whether there is nothing more to do unless the pod changes.
func (r *replacer) examine(ctx context.Context, cached *corev1.Pod) (settled bool, err error) {
	now := r.Clock.Now()
	n, err := r.chooser.assess(ctx, cached.Spec.NodeName)
	if err != nil || n == nil || !fitness.IsSuspect(cached, *n, now) {
		return false, err
	}
	events, err := r.eventsIfTelling(ctx, cached)
	if remedy, _ := fitness.RemedyFor(cached, events, *n, now); err != nil || remedy == fitness.Wait {
		return false, err
	}
	// The cached pod may be behind, and lacks the sources of its volumes.
	pod, err := kubeclient.Find[corev1.Pod](ctx, r.live, cached.Namespace, cached.Name)
	if pod == nil || pod.UID != cached.UID {
		return true, err
	}
	remedy, why := fitness.RemedyFor(pod, events, *n, now)
	warn := func(next string) {
		r.Recorder.Eventf(pod, nil, corev1.EventTypeWarning, EventAgentUnavailable, "Start", "Node %s cannot give the pod Postlude's agent: %s. %s", n.Name, why, next)
	}
	switch remedy {
	case fitness.TryAgain:
		return false, r.chooser.store.save(ctx, n.Node, inject.DeliveryOf(&pod.Spec), fitness.Verdict{})
	case fitness.Warn:
		warn("Create the pod again, and it gets the agent in another way")
	case fitness.Replace:
		if err := r.replace(ctx, pod); err != nil {
			return false, err
		}
		warn("The pod is replaced by one that gets it in another way")
	}
	return remedy != fitness.Wait, nil
}

// replace first marks the pod, which fails if it has changed since it was judged. The mark
// keeps guarded cleanup from running. A Job does not count a pod as failed that has lost its finalizer.
func (r *replacer) replace(ctx context.Context, pod *corev1.Pod) error {
	marked := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, reason.AnnotationReplaced, string(pod.UID))
	controllerutil.RemoveFinalizer(marked, batchv1.JobTrackingFinalizer)
	err := r.writer.Patch(ctx, marked, client.MergeFromWithOptions(pod, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		err = r.writer.Delete(ctx, marked, client.Preconditions{UID: &pod.UID})
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("replacing pod %s: %w", client.ObjectKeyFromObject(pod), err)
	}
	return nil
}
