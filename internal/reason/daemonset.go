package reason

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"postlude.dev/postlude/notice"
)

// labelTemplateGeneration on a pod is the generation of its DaemonSet's template.
const labelTemplateGeneration = "pod-template-generation"

// selectsNode reports whether the DaemonSet's present template selects the
// node, taints apart. A template that cannot be evaluated proves no mismatch.
func selectsNode(set *appsv1.DaemonSet, node *corev1.Node) bool {
	spec := set.Spec.Template.Spec
	if spec.NodeName != "" && spec.NodeName != node.Name {
		return false
	}
	matches, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}).Match(node)
	return matches || err != nil
}

func nodeMismatch(e Evidence) finding {
	set, ok := live[*appsv1.DaemonSet](e, 0)
	if !ok || e.Node == nil || selectsNode(set, e.Node) {
		return finding{}
	}
	return found(notice.ReasonNodeMismatch, fmt.Sprintf("DaemonSet %s no longer selects node %s", set.Name, e.Node.Name))
}

func daemonSetRemoved(e Evidence, set *appsv1.DaemonSet) finding {
	// The DaemonSet controller races the taint controller, and leaves no condition.
	if taint := untolerated(e.Node, daemonTolerations(set), corev1.TaintEffectNoExecute); taint != nil {
		return found(notice.ReasonIntolerableTaint, fmt.Sprintf("DaemonSet %s does not tolerate the taint %s on node %s", set.Name, taint.ToString(), e.Node.Name))
	}
	if e.Pod.Labels[labelTemplateGeneration] != set.Annotations[appsv1.DeprecatedTemplateGeneration] {
		return found(notice.ReasonUpdate, fmt.Sprintf("DaemonSet %s is replacing the pod with a new template", set.Name))
	}
	return found(notice.ReasonUnknown, fmt.Sprintf("DaemonSet %s removed the pod, but now wants one like it on that node", set.Name))
}

func daemonSetIntention(e Evidence, set *appsv1.DaemonSet) notice.Intention {
	switch {
	case e.Node == nil:
		return notice.IntentionUnknown // A deleted node may register again.
	case !selectsNode(set, e.Node):
		return notice.IntentionNoRestart
	case untolerated(e.Node, daemonTolerations(set), corev1.TaintEffectNoExecute, corev1.TaintEffectNoSchedule) != nil:
		return notice.IntentionUnknown // A successor comes if the taint is ever lifted.
	}
	return notice.IntentionRestartInPlace
}

// daemonTolerations adds what the DaemonSet controller gives every pod to the template's own.
func daemonTolerations(set *appsv1.DaemonSet) []corev1.Toleration {
	keys := []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeDiskPressure,
		corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable}
	if set.Spec.Template.Spec.HostNetwork {
		keys = append(keys, corev1.TaintNodeNetworkUnavailable)
	}
	tolerations := slices.Clone(set.Spec.Template.Spec.Tolerations)
	for _, key := range keys {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return tolerations
}
