// Package evidence reads from the cluster what package reason decides on.
package evidence

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/deletenote"
)

// Notes finds the delete note of an owner.
type Notes interface {
	Find(ctx context.Context, uid types.UID) (*deletenote.Note, error)
}

// Gatherer reads evidence.
type Gatherer struct {
	Clock clock.PassiveClock
	// Live reads owners. A cache could lag behind the controller that is acting on them.
	Live client.Reader
	// Cached reads what changes long before a pod ends. It may be Live.
	Cached client.Reader
	// Notes is nil for a reader who has no access to the system namespace.
	Notes Notes
	// Siblings describes the pods of a controller. It may be nil.
	Siblings func(controller types.UID) reason.Siblings
	// LiveNodeTimeout, if set, is how long the node is read from the API server before the cached one will do. It does
	// not apply to the pod of a DaemonSet, for which a stale node could turn a restart into NoRestart.
	LiveNodeTimeout time.Duration
	// LiveNode has the node of every pod read from the API server.
	LiveNode bool
}

// Gather reads the pod's namespace, owners and node. The caller adds who is
// deleting or asking. An error means that the cluster did not answer; an owner
// that we may not read is no error.
func (g Gatherer) Gather(ctx context.Context, pod *corev1.Pod) (reason.Evidence, error) {
	e := reason.Evidence{Pod: pod, Now: g.Clock.Now()}
	var err error
	// The cache will do, since the namespace controller waits 5 s before it deletes anything.
	if e.NamespaceDeleted, err = kubeclient.NamespaceDeleted(ctx, g.Reader(), pod.Namespace); err != nil {
		return e, err
	}
	lineage, recorded := Lineage(pod)
	e.CreatedBare = recorded && len(lineage) == 0 && len(pod.OwnerReferences) == 0
	if e.Owners, err = g.owners(ctx, pod, lineage); err != nil {
		return e, err
	}
	var controller metav1.Object
	if len(e.Owners) > 0 {
		controller = e.Owners[0].Object
		if g.Siblings != nil {
			e.Siblings = g.Siblings(e.Owners[0].UID)
		}
	}
	if e.Node, err = g.node(ctx, pod, controller); err != nil {
		return e, err
	}
	if _, isJob := controller.(*batchv1.Job); isJob {
		if e.AwaitsJobCount, err = g.awaitsJobCount(ctx, pod); err != nil {
			return e, fmt.Errorf("reading pod %s: %w", pod.Name, err)
		}
	}
	return e, nil
}

// Events reads the events about a pod.
func (g Gatherer) Events(ctx context.Context, pod *corev1.Pod) ([]corev1.Event, error) {
	var events corev1.EventList
	if err := g.Live.List(ctx, &events, client.InNamespace(pod.Namespace), client.MatchingFields{"involvedObject.uid": string(pod.UID)}); err != nil {
		return nil, fmt.Errorf("listing the events of pod %s: %w", pod.Name, err)
	}
	return events.Items, nil
}

// Reader reads from the cache and, on a miss, from the API server.
func (g Gatherer) Reader() client.Reader { return kubeclient.Fallback{Reader: g.Cached, Live: g.Live} }

func (g Gatherer) node(ctx context.Context, pod *corev1.Pod, controller metav1.Object) (*corev1.Node, error) {
	if pod.Spec.NodeName == "" {
		return nil, nil
	}
	// A label, taint or cordon of a moment ago decides for these, and for a disrupted pod.
	_, daemon := controller.(*appsv1.DaemonSet)
	_, stateful := controller.(*appsv1.StatefulSet)
	disrupted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
	wantsLive := stateful || disrupted
	if daemon || g.LiveNode || (wantsLive && g.LiveNodeTimeout == 0) {
		return kubeclient.Find[corev1.Node](ctx, g.Live, "", pod.Spec.NodeName)
	}
	if wantsLive {
		brief, cancel := context.WithTimeout(ctx, g.LiveNodeTimeout)
		defer cancel()
		if node, err := kubeclient.Find[corev1.Node](brief, g.Live, "", pod.Spec.NodeName); err == nil || brief.Err() == nil {
			return node, err
		}
	}
	return kubeclient.Find[corev1.Node](ctx, g.Reader(), "", pod.Spec.NodeName)
}

// awaitsJobCount must read after the Job was read. The Job controller removes
// its finalizer before it counts a pod, so one that still has it was not counted.
func (g Gatherer) awaitsJobCount(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if !slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
		return false, nil
	}
	now := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Pod"))
	if err := g.Live.Get(ctx, client.ObjectKeyFromObject(pod), now); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return now.UID == pod.UID && slices.Contains(now.Finalizers, batchv1.JobTrackingFinalizer), nil
}
