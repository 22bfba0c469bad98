package podwebhook

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/wire/timing"
)

// bounds reads what limits the pod's memory. It returns nil if that does not matter or cannot be read, and the pod then gets no allowance.
// It reads from the API server's cache, as the admission of quotas does: ours could miss one that was applied along with the pod.
func (i *Injector) bounds(ctx context.Context, pod *corev1.Pod, policy *v1alpha1.TerminationPolicy) *inject.Bounds {
	if !inject.HasMemoryLimit(&pod.Spec) || inject.Digest(policy.Spec) == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timing.BoundsWait)
	defer cancel()
	list := func(into client.ObjectList) error {
		return i.gatherer.Live.List(ctx, into, &client.ListOptions{Namespace: pod.Namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	}
	var quotas corev1.ResourceQuotaList
	var ranges corev1.LimitRangeList
	if err := errors.Join(list(&quotas), list(&ranges)); err != nil {
		log.FromContext(ctx).Error(err, "Could not read a namespace's quotas and LimitRanges, so a pod gets no memory allowance")
		return nil
	}
	return &inject.Bounds{Quotas: quotas.Items, LimitRanges: ranges.Items}
}
