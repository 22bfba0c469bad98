package keep

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/kube"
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

// uses reports whether one of the policy's pods used the object when that was
// deleted, and has yet to finish. service is nil for other kinds.
func uses(pod *corev1.Pod, deleted time.Time, service *corev1.Service) bool {
	switch {
	case pod.CreationTimestamp.After(deleted):
		return false
	case kube.Finished(pod) && !finalizer.Has(pod, v1alpha1.FinalizerCleanup):
		return false
	case service == nil:
		return true
	}
	return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}
