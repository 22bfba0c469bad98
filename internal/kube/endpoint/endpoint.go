// Package endpoint says how a pod serves a Service, by the rules of Kubernetes'
// own EndpointSlice controller.
package endpoint

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/internal/kube"
)

// Serving reports whether the pod passes its readiness checks, terminating or not.
func Serving(pod *corev1.Pod) bool {
	return !kube.Finished(pod) && kube.Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Port returns the number at which the pod serves a Service's port.
func Port(pod *corev1.Pod, port corev1.ServicePort) (number int32, found bool) {
	if port.TargetPort.Type == intstr.Int {
		return cmp.Or(port.TargetPort.IntVal, port.Port), true
	}
	for _, container := range kube.LongRunning(&pod.Spec) {
		for _, p := range container.Ports {
			if p.Name == port.TargetPort.StrVal && cmp.Or(p.Protocol, corev1.ProtocolTCP) == cmp.Or(port.Protocol, corev1.ProtocolTCP) {
				return p.ContainerPort, true
			}
		}
	}
	return 0, false
}

// Uncallable says why a port of the pod itself can never be called, or returns "".
func Uncallable(pod *corev1.Pod, port intstr.IntOrString) string {
	switch _, found := Port(pod, corev1.ServicePort{TargetPort: port}); {
	case pod.Spec.HostNetwork:
		return "the pod is on the host's network, where its ports are the node's; use a job"
	case !found:
		return fmt.Sprintf("the pod has no TCP port named %q", port.StrVal)
	}
	return ""
}
