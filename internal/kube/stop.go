package kube

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Exited reports whether the pod's kubelet has said that nothing of it runs, or it never had a kubelet.
func Exited(pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" {
		return true
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Reason == "DeletionByPodGC" {
			return false // The control plane failed the pod without hearing from its kubelet.
		}
	}
	return Finished(pod) && len(Running(pod)) == 0
}

// NodeState says whether a node can be expected to report the exit of its pods.
type NodeState int

// The states of a node.
const (
	// NodeReporting also stands for a node that has not been read.
	NodeReporting NodeState = iota
	// NodeUnreachable means that its kubelet has stopped reporting. Its pods may well run on.
	NodeUnreachable
	// NodeLost means that a person has deleted it, or tainted it as out of service.
	NodeLost
)

// StateOfNode takes nil for a node that was deleted.
func StateOfNode(node *corev1.Node) NodeState {
	switch {
	case node == nil || OutOfService(node):
		return NodeLost
	case Unreachable(node):
		return NodeUnreachable
	}
	return NodeReporting
}

// Stop is what is known of a pod that is ending, and how long the caller is willing to wait for it.
type Stop struct {
	// Exited is [Exited] of the last state that was seen of the pod.
	Exited bool
	Node   NodeState
	// ForcedUntil is set for a pod that was force deleted, to the end of its grace period.
	ForcedUntil time.Time

	// GiveUpUnreachable makes an unreachable node count as a lost one.
	GiveUpUnreachable bool
	// IgnoreNodeUntil, if set, is how long the pod is waited for whatever has become of its node.
	IgnoreNodeUntil time.Time
	// Now is needed only with one of the other times.
	Now time.Time
}

// Stopped reports whether a pod has exited or is no longer waited for, because
// it was force deleted and its grace period has passed, or because its node is lost.
func Stopped(s Stop) bool {
	switch {
	case s.Exited, !s.ForcedUntil.IsZero() && !s.Now.Before(s.ForcedUntil):
		return true
	case !s.IgnoreNodeUntil.IsZero() && !s.Now.After(s.IgnoreNodeUntil):
		return false
	}
	return s.Node == NodeLost || (s.Node == NodeUnreachable && s.GiveUpUnreachable)
}
