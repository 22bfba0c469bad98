package keep

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
)

// recheck covers what we do not watch: an owner that wants its pod again, and a Service's other pods.
const recheck = 2 * time.Second

// need is what one policy has that needs a deleted object.
type need int

const (
	unused need = iota
	// idle means that its pods or targets exist, and none is on its way out.
	idle
	// ending means that one of them is.
	ending
)

// verdict says whether one policy goes on keeping a deleted object.
type verdict struct {
	// recheckIn is zero if it lets go.
	recheckIn time.Duration
	// overdue is set if it lets go of an object that is still needed.
	overdue bool
}

func decide(n need, sinceDeletion, timeout time.Duration) verdict {
	limit := timeout
	if n == idle {
		limit = min(timeout, v1alpha1.Linger)
	}
	if n == unused || sinceDeletion >= limit {
		return verdict{overdue: n == ending}
	}
	return verdict{recheckIn: min(limit-sinceDeletion, recheck)}
}

// uses reports whether one of the policy's pods used the object when that was deleted. service is nil for other kinds.
func uses(pod *corev1.Pod, deleted time.Time, service *corev1.Service) bool {
	return !pod.CreationTimestamp.After(deleted) && waitsFor(service, pod.Labels)
}

// waitsFor reports whether an object waits for a pod with these labels. Only a Service's selector narrows that down.
func waitsFor(service *corev1.Service, podLabels labels.Set) bool {
	return service == nil || labels.SelectorFromSet(service.Spec.Selector).Matches(podLabels)
}

// isOver reports whether a pod has had its cleanup and has stopped. On a node that
// is out of reach no exit will be seen, so there the end of its grace period counts.
func isOver(pod *corev1.Pod, outOfReach bool, now time.Time) bool {
	if !kube.Ending(pod) || finalizer.Has(pod, v1alpha1.FinalizerCleanup) {
		return false
	}
	return kube.Exited(pod) || (outOfReach && (pod.DeletionTimestamp == nil || now.After(pod.DeletionTimestamp.Time)))
}

// goneButEnding reports whether one of the open records is of a pod that has left the API, as a force-deleted one does while it runs.
func goneButEnding(records []v1alpha1.Termination, pods []corev1.Pod, service *corev1.Service) bool {
	present := sets.New[types.UID]()
	for i := range pods {
		present.Insert(pods[i].UID)
	}
	return slices.ContainsFunc(records, func(rec v1alpha1.Termination) bool {
		return !present.Has(rec.Spec.Subject.UID) && waitsFor(service, rec.Status.Labels)
	})
}
