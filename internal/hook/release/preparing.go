package release

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/wire/timing"
)

// AddPreparing adds to the objects the pods that are preparing by one of the records, or are detached, in one namespace
// or, for "", in all. It returns those pods' UIDs too. With an error, it still returns what it found.
//
// A record's pod is added even if it has gone, since its hook may run on.
func AddPreparing(ctx context.Context, live client.Reader, namespace string, records []*v1alpha1.Termination,
	objects []*metav1.PartialObjectMetadata,
) (all []*metav1.PartialObjectMetadata, preparing sets.Set[types.UID], err error) {
	all, preparing = slices.Clone(objects), sets.New[types.UID]()
	add := func(pod metav1.ObjectMeta) {
		if !slices.ContainsFunc(all, func(object *metav1.PartialObjectMetadata) bool { return object.UID == pod.UID }) {
			all = append(all, podMetadata(pod))
		}
		preparing.Insert(pod.UID)
	}
	err = eachPod(ctx, live, namespace, func(pod *corev1.Pod) {
		if kube.DetachmentOf(pod) != nil && pod.DeletionTimestamp == nil {
			add(pod.ObjectMeta)
		}
	})
	for _, rec := range records {
		if pod := rec.Spec.Subject; rec.Status.Preparing() && (namespace == "" || pod.Namespace == namespace) {
			add(metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Labels: rec.Status.Labels})
		}
	}
	return all, preparing, err
}

func podMetadata(pod metav1.ObjectMeta) *metav1.PartialObjectMetadata {
	object := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Pod"))
	object.ObjectMeta = pod
	return object
}

// eachPod visits the pods that have a policy.
func eachPod(ctx context.Context, live client.Reader, namespace string, visit func(*corev1.Pod)) error {
	var errs []error
	for _, label := range binding.WatchedLabels() {
		errs = append(errs, eachPodWith(ctx, live, namespace, label, visit))
	}
	return errors.Join(errs...)
}

func eachPodWith(ctx context.Context, live client.Reader, namespace, label string, visit func(*corev1.Pod)) error {
	err := kubeclient.EachPage(ctx, live, &corev1.PodList{}, func(page *corev1.PodList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	}, client.InNamespace(namespace), client.HasLabels{label})
	if err != nil {
		return fmt.Errorf("listing the pods with the label %s: %w", label, err)
	}
	return nil
}

// controllerRemoves says that a controller has seen the release of a pod that prepares, and has yet to see it through, or returns "".
func (r Releaser) controllerRemoves(ctx context.Context, rel *progress) string {
	if r.ControllerGone || r.Clock.Since(rel.givenUpAt) >= timing.AdmissionTimeout {
		return ""
	}
	if slices.ContainsFunc(r.recordsOf(ctx, rel), func(rec v1alpha1.Termination) bool {
		return rec.Status.Preparing() && rec.Status.Preparation.GivenUp != ""
	}) {
		return "Postlude's controller to remove it"
	}
	return ""
}

// settleDetached does for a pod that has left its ReplicaSet what nobody else will. One that the set had too many is
// deleted. One that was being evicted is put back, since a delete would pay no heed to its budget.
func settleDetached(ctx context.Context, c client.Writer, pod *metav1.PartialObjectMetadata) error {
	switch detachment := kube.DetachmentOf(pod); {
	case detachment == nil || pod.DeletionTimestamp != nil:
		return nil
	case detachment.Eviction:
		return client.IgnoreNotFound(putBack(ctx, c, pod))
	}
	if err := c.Delete(ctx, podMetadata(pod.ObjectMeta), client.Preconditions{UID: &pod.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting pod %s, which has left its ReplicaSet: %w", pod.Name, err)
	}
	return nil
}

// putBack returns a pod to its ReplicaSet, which then has one too many. The set removes a pod that is not ready, or
// else the one with the lowest cost. If that were the successor, the eviction would go on to take the other too.
func putBack(ctx context.Context, c client.Writer, pod *metav1.PartialObjectMetadata) error {
	if err := kubeclient.Annotate(ctx, c, pod, corev1.PodDeletionCost, new(strconv.Itoa(-math.MaxInt32))); err != nil {
		return err
	}
	return kubeclient.Reattach(ctx, c, &pod.ObjectMeta)
}
