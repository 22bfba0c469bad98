package reason

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

// The reasons of the DisruptionTarget condition that k8s.io/api does not export.
const (
	disruptedByEviction    = "EvictionByEvictionAPI"
	disruptedByTaint       = "DeletionByTaintManager"
	disruptedByDeviceTaint = "DeletionByDeviceTaintManager"
	disruptedByPodGC       = "DeletionByPodGC"
)

// disruptionFreshness is how soon a delete follows the condition that announces
// it. A condition whose delete never came stays true for two minutes.
const disruptionFreshness = 10 * time.Second

func nodeLost(e Evidence) finding {
	switch {
	case e.nodeGone() || disruption(e.Pod).Reason == disruptedByPodGC:
		return found(notice.ReasonNodeLost, fmt.Sprintf("Node %s was deleted", e.Pod.Spec.NodeName))
	case e.Node != nil && kube.OutOfService(e.Node):
		return found(notice.ReasonNodeLost, fmt.Sprintf("Node %s is tainted as out of service", e.Node.Name))
	}
	return finding{}
}

func disrupted(e Evidence) finding {
	condition := disruption(e.Pod)
	if e.Deleter != "" && e.Now.Sub(condition.LastTransitionTime.Time) > disruptionFreshness && roleOf(e.Deleter) != otherController {
		return finding{}
	}
	switch condition.Reason {
	case disruptedByEviction:
		// An eviction does not pass the DELETE webhook, so a deleter means something else.
		if e.Deleter == "" {
			return found(notice.ReasonEviction, "The pod was evicted through the Eviction API")
		}
	case corev1.PodReasonPreemptionByScheduler:
		return found(notice.ReasonPreemption, "The scheduler preempted the pod for one of higher priority")
	case disruptedByTaint:
		evidence := fmt.Sprintf("Node %s has a NoExecute taint that the pod does not tolerate, or not for longer", e.Pod.Spec.NodeName)
		if taint := untolerated(e.Node, e.Pod.Spec.Tolerations, corev1.TaintEffectNoExecute); taint != nil {
			evidence = fmt.Sprintf("The pod does not tolerate the taint %s on node %s", taint.ToString(), e.Node.Name)
		}
		return found(notice.ReasonIntolerableTaint, evidence)
	case disruptedByDeviceTaint:
		return found(notice.ReasonIntolerableTaint, "A device of the pod has a NoExecute taint that it does not tolerate")
	}
	return finding{}
}

// pushedOffNode reports whether something wants the pod off its node, or would keep a successor from it.
func pushedOffNode(e Evidence, reason notice.Reason) bool {
	pushes := []notice.Reason{notice.ReasonEviction, notice.ReasonIntolerableTaint, notice.ReasonPreemption,
		notice.ReasonNodePressure, notice.ReasonNodeShutdown, notice.ReasonNodeLost}
	if slices.Contains(pushes, reason) || e.nodeGone() {
		return true
	}
	if e.Node == nil {
		return false
	}
	// A cordon shows in the spec at once, and as a taint a moment later.
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return (e.Node.Spec.Unschedulable && !tolerates(e.Pod.Spec.Tolerations, cordon)) ||
		untolerated(e.Node, e.Pod.Spec.Tolerations, corev1.TaintEffectNoExecute, corev1.TaintEffectNoSchedule) != nil
}

// untolerated returns a taint of the node, with one of these effects, that is not tolerated.
func untolerated(node *corev1.Node, tolerations []corev1.Toleration, effects ...corev1.TaintEffect) *corev1.Taint {
	if node == nil {
		return nil
	}
	for _, taint := range node.Spec.Taints {
		if slices.Contains(effects, taint.Effect) && !tolerates(tolerations, &taint) {
			return &taint
		}
	}
	return nil
}

func tolerates(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	return schedulinghelpers.TolerationsTolerateTaint(logr.Discard(), tolerations, taint, true)
}
