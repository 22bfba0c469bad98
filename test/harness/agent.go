package harness

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
)

// IsInjected reports whether the pod was given the agent, by either delivery.
func IsInjected(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "postlude-bin" })
}

// MountsAgent reports whether the pod has the agent from an image volume.
func MountsAgent(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "postlude-bin" && v.Image != nil })
}

// CopyAgent returns an entry of a pod's spec by which it gets the agent from the init container on any cluster.
func (e *Env) CopyAgent() string {
	e.T.Helper()
	e.Applyf("apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: %s}\nhandler: runc", e.Namespace)
	e.Eventually("the RuntimeClass to be known", func() error {
		return e.Client.Create(e.Ctx, e.dryPod(corev1.PodSpec{RuntimeClassName: &e.Namespace}), client.DryRunAll)
	})
	return "runtimeClassName: " + e.Namespace
}

// AwaitAgentMounted waits until a pod of this policy on the node would get the agent from an image volume, which
// is so once the node has been tried. It returns false at once on a cluster that has no image volumes.
func (e *Env) AwaitAgentMounted(policy, node string) bool {
	e.T.Helper()
	if !e.HasImageVolumes() {
		return false
	}
	e.Eventually("pods on "+node+" to get an image volume", func() error {
		pod := e.dryPod(corev1.PodSpec{NodeName: node})
		pod.Labels = map[string]string{v1alpha1.LabelPolicy: policy}
		if err := e.Client.Create(e.Ctx, pod, client.DryRunAll); err != nil || MountsAgent(pod) {
			return err
		}
		return fmt.Errorf("they get %d init containers", len(pod.Spec.InitContainers))
	})
	return true
}

func (e *Env) dryPod(spec corev1.PodSpec) *corev1.Pod {
	spec.Containers = []corev1.Container{{Name: "app", Image: ImageProbe}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, GenerateName: "dry-"}, Spec: spec}
}
