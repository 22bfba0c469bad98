//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// A move is one thing that a user does to a workload, with the truth about it.
type move struct {
	name, kind string
	// do must be safe to repeat, since the API server may die before it answers.
	do     func(e *harness.Env, w *workload) error
	reason notice.Reason
	final  bool
	// spared is how many pods are not ended.
	spared int
	// firstDeleted means that the first pod is deleted by hand, and so has a truth of its own.
	firstDeleted bool
	// teardown means that the workload is itself owed a hook.
	teardown bool
}

var moves = []move{
	{name: "scale down", kind: "Deployment", do: scaleTo(1), reason: notice.ReasonScaleDown, final: true, spared: 1},
	{name: "scale to zero", kind: "Deployment", do: scaleTo(0), reason: notice.ReasonScaleToZero, final: true},
	{name: "roll out", kind: "Deployment", do: rollOut, reason: notice.ReasonUpdate},
	{name: "delete the pods", kind: "Deployment", do: deletePods(), reason: notice.ReasonDeletion},
	{name: "evict the pods", kind: "Deployment", do: evictPods, reason: notice.ReasonEviction},
	{name: "delete", kind: "Deployment", do: deleteOwner(metav1.DeletePropagationBackground), reason: notice.ReasonOwnerDeletion, final: true},
	{name: "tear down", kind: "Deployment", do: deleteOwner(metav1.DeletePropagationBackground), reason: notice.ReasonOwnerDeletion, final: true, teardown: true},
	{name: "delete the first pod and scale down", kind: "StatefulSet", do: deleteFirstAndScaleDown, reason: notice.ReasonScaleDown, final: true, firstDeleted: true},
	{name: "evict the pods", kind: "StatefulSet", do: evictPods, reason: notice.ReasonEviction},
	{name: "force delete the pods", kind: "StatefulSet", do: deletePods(client.GracePeriodSeconds(0)), reason: notice.ReasonDeletion},
	{name: "delete in the foreground", kind: "StatefulSet", do: deleteOwner(metav1.DeletePropagationForeground), reason: notice.ReasonOwnerDeletion, final: true},
	{name: "delete", kind: "Pod", do: deletePods(), reason: notice.ReasonDeletion, final: true},
}

func (w *workload) owner(e *harness.Env) client.Object {
	name := metav1.ObjectMeta{Namespace: e.Namespace, Name: w.name}
	if w.kind == "StatefulSet" {
		return &appsv1.StatefulSet{ObjectMeta: name}
	}
	return &appsv1.Deployment{ObjectMeta: name}
}

func patch(e *harness.Env, w *workload, json string) error {
	return e.Client.Patch(e.Ctx, w.owner(e), client.RawPatch(types.MergePatchType, []byte(json)))
}

func scaleTo(replicas int) func(*harness.Env, *workload) error {
	return func(e *harness.Env, w *workload) error {
		return patch(e, w, fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
	}
}

func rollOut(e *harness.Env, w *workload) error {
	return patch(e, w, `{"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}`)
}

func deleteOwner(cascade metav1.DeletionPropagation) func(*harness.Env, *workload) error {
	return func(e *harness.Env, w *workload) error {
		return client.IgnoreNotFound(e.Client.Delete(e.Ctx, w.owner(e), client.PropagationPolicy(cascade)))
	}
}

// endEach passes over a pod that has gone, or whose name a successor has taken.
func endEach(pods []*corev1.Pod, end func(*corev1.Pod) error) error {
	var errs []error
	for _, pod := range pods {
		if err := end(pod.DeepCopy()); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func deletePods(options ...client.DeleteOption) func(*harness.Env, *workload) error {
	return func(e *harness.Env, w *workload) error {
		return endEach(w.pods, func(pod *corev1.Pod) error {
			return e.Client.Delete(e.Ctx, pod, append(slices.Clone(options), client.Preconditions{UID: &pod.UID})...)
		})
	}
}

func evictPods(e *harness.Env, w *workload) error {
	return endEach(w.pods, func(pod *corev1.Pod) error {
		options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}
		return e.Client.SubResource("eviction").Create(e.Ctx, pod, &policyv1.Eviction{DeleteOptions: options})
	})
}

func deleteFirstAndScaleDown(e *harness.Env, w *workload) error {
	return errors.Join(deletePods()(e, &workload{pods: w.pods[:1]}), scaleTo(1)(e, w))
}
