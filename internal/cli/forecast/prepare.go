package forecast

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/endpoint"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// Removal is what the prepare hooks would do for one way of removing a pod.
type Removal struct {
	Reason notice.Reason `json:"reason"`
	// Delayed is set if the removal would be refused at first.
	Delayed bool `json:"delayed"`
	// Hooks lists those that match the notice.
	Hooks []Action `json:"hooks,omitempty"`
}

// Removals says for each reason that the pod can end for, of those that can be delayed, whether it would be.
func Removals(hooks prepare.Hooks, s prepare.Situation) (removals []Removal) {
	for _, why := range needs.DelayableReasons() {
		expected, err := IfEndedFor(s.Evidence, why)
		if err != nil {
			continue
		}
		removal := Removal{Reason: why, Delayed: whyNotDelayed(s, expected) == "" && len(hooks.Delaying(expected.full(), s)) > 0}
		for i, a := range Prepare(hooks, s, expected, false) {
			if needs.OfPrepare(hooks[i]).Matches(expected.full()) {
				removal.Hooks = append(removal.Hooks, a)
			}
		}
		removals = append(removals, removal)
	}
	return removals
}

// Prepare says what becomes of each prepare hook. deleted is set for a person's delete, and
// otherwise the pod is evicted or removed by its owner, where that is how the reason comes about.
func Prepare(hooks prepare.Hooks, s prepare.Situation, expected Notice, deleted bool) (actions []Action) {
	why := whyNotDelayed(s, expected)
	if deleted {
		why = "a person's delete is never delayed"
	}
	var delaying prepare.Hooks
	if why == "" {
		delaying = hooks.Delaying(expected.full(), s)
	}
	// The record of a pod that went without all of them tells those that are missed from those that are skipped.
	without := &v1alpha1.Termination{}
	without.Status.Notice = v1alpha1.Notice{Reason: string(expected.Reason), Intention: v1alpha1.Intention(expected.Intention)}
	hooks.Forgo(without, &s, cmp.Or(why, s.Down()), s.Now)
	for _, h := range hooks {
		a := Action{Name: h.Name, Stage: v1alpha1.StagePrepare, Does: prepareDoes(h, s.Pod), Limit: span(h.Timeout.Or(v1alpha1.DefaultHookTimeout))}
		switch forgone := record.FindAction(without, v1alpha1.StagePrepare, "", h.Name); {
		case expected.Reason == notice.ReasonContainerRestart:
			a.Skipped = "only a container is restarting"
		case slices.ContainsFunc(delaying, func(d v1alpha1.PrepareHook) bool { return d.Name == h.Name }):
			if h.HTTP != nil && h.HTTP.Pod != nil {
				a.Missed = endpoint.Uncallable(s.Pod, h.HTTP.Pod.Port)
			}
		case forgone.Result == v1alpha1.ResultMissed:
			a.Missed = forgone.Message
		default:
			a.Skipped = forgone.Message
		}
		actions = append(actions, a)
	}
	return actions
}

func whyNotDelayed(s prepare.Situation, expected Notice) string {
	switch {
	case !needs.CanDelay(expected.Reason):
		return "this way of removing a pod cannot be delayed"
	case finalizer.Released(s.Pod):
		return "the pod was released"
	case expected.Reason != notice.ReasonEviction && !s.OwnerDelays():
		return "only the deletes of a StatefulSet, a DaemonSet or a Deployment can be delayed"
	}
	return ""
}

func prepareDoes(h v1alpha1.PrepareHook, pod *corev1.Pod) string {
	does := hookDoes(h.Hook(), pod)
	switch {
	case h.AwaitReplacement != nil:
		return "wait until a successor is available" + does
	case h.AwaitNodePods != nil && len(h.AwaitNodePods.Selector.MatchLabels)+len(h.AwaitNodePods.Selector.MatchExpressions) == 0:
		return "wait until the other pods have left its node" + does
	case h.AwaitNodePods != nil:
		return fmt.Sprintf("wait until the pods with %s have left its node%s", metav1.FormatLabelSelector(&h.AwaitNodePods.Selector), does)
	case h.Undo == nil:
		return does + "\nhas no undo, so once it has begun the pod goes"
	}
	return does + "\nif the removal is called off: " + hookDoes(v1alpha1.Hook{Job: h.Undo.Job, HTTP: h.Undo.HTTP}, pod)
}
