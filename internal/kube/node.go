package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// OutOfService reports whether a person has declared the node to be off.
func OutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// ReadyCondition returns the node's Ready condition, or an empty one.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// Runtime is the name of the node's container runtime, or "" for a nil node.
func Runtime(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	name, _, _ := strings.Cut(node.Status.NodeInfo.ContainerRuntimeVersion, "://")
	return name
}

// Unreachable reports whether the node's kubelet has stopped reporting. A node
// that is merely not ready, as one without a network plugin, still runs pods.
func Unreachable(node *corev1.Node) bool {
	return ReadyCondition(node).Status == corev1.ConditionUnknown
}

// TaintedForRemoval reports whether the cluster autoscaler or Karpenter is removing the node.
func TaintedForRemoval(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "ToBeDeletedByClusterAutoscaler" || t.Key == "karpenter.sh/disrupted" || t.Key == "karpenter.sh/disruption"
	})
}
