package forecast

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/choice"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// Pod is how one pod would end.
type Pod struct {
	// Name is empty for a pod that is only a template.
	Name   string `json:"name,omitempty"`
	Policy string `json:"policy,omitempty"`
	// Choice says why the pod has that policy, or none.
	Choice choice.Explanation `json:"choice"`
	// HookNamespace is set if the policy's hooks do not run in the pod's namespace.
	HookNamespace string `json:"hookNamespace,omitempty"`
	// Agent says how the pod got the agent or, for a template, how new pods do.
	Agent *v1alpha1.AgentStatus `json:"agent,omitempty"`
	Notice
	GracePeriod v1alpha1.Duration `json:"gracePeriod"`
	// MinGracePeriod is the policy's. GraceBefore is the shorter grace period that it has raised.
	MinGracePeriod v1alpha1.Duration `json:"minGracePeriod,omitempty"`
	GraceBefore    v1alpha1.Duration `json:"graceBefore,omitempty"`
	// Actions are in order, except that containers stop side by side.
	Actions []Action `json:"actions"`
	Keep    []string `json:"keep,omitempty"`
	// Removals is empty unless the policy has prepare hooks.
	Removals []Removal `json:"removals,omitempty"`
}

// ForPod says how the pod would end, with warnings. A pod without a UID is a
// template, and gets the policy as it is now; any other has what is inside it.
// The policy may be nil. prepared is what [Prepare] says of its prepare hooks.
func ForPod(pod *corev1.Pod, policy *v1alpha1.TerminationPolicy, expected Notice, prepared ...Action) (Pod, []string) {
	var spec v1alpha1.TerminationPolicySpec
	if policy != nil {
		spec = policy.Spec
	}
	layout := inject.Arrange(&pod.Spec, spec)
	if pod.UID != "" {
		layout.Plans, layout.Deferred = injectedPlans(pod)
	}
	grace, before := graceOf(pod, spec)
	f := Pod{Name: pod.Name, HookNamespace: spec.HookNamespace, Agent: agentOf(pod, policy), Notice: expected,
		GracePeriod: span(grace), MinGracePeriod: spec.MinGracePeriod, GraceBefore: before, Keep: kept(spec.Keep)}
	for _, container := range kube.LongRunning(&pod.Spec) {
		p := plan.Plan{Container: container.Name, OwnHook: inject.OwnHook(&pod.Spec, container)}
		if i := slices.IndexFunc(layout.Plans, func(p plan.Plan) bool { return p.Container == container.Name }); i >= 0 {
			p = layout.Plans[i]
		}
		if p.Defer == nil {
			actions := inContainer(p, expected, grace, kube.IsSidecar(container))
			for i := range actions {
				actions[i].Skipped = cmp.Or(actions[i].Skipped, notStopped(expected.Reason, container), notRunning(pod, container.Name))
			}
			f.Actions = append(f.Actions, actions...)
		}
	}
	var skipped string
	if expected.Reason == notice.ReasonContainerRestart {
		skipped = "only a container is restarting"
	}
	for i, p := range slices.DeleteFunc(layout.Plans, func(p plan.Plan) bool { return p.Defer == nil }) {
		container := layout.Deferred[i]
		command := slices.Concat(container.Command, container.Args)
		f.Actions = append(f.Actions, Action{Name: p.Defer.Name, Stage: v1alpha1.StageDefer, Container: p.Defer.Name, Limit: span(p.Defer.Timeout), Needs: p.Defer.Needs,
			Does:    fmt.Sprintf("run %s in %s", commandLine(command[slices.Index(command, "--")+1:]), container.Image),
			Skipped: cmp.Or(skipped, p.Defer.When.Excludes(expected.Reason, expected.Intention), notStopped(expected.Reason, nil), notRunning(pod, container.Name))})
	}
	sequence := needs.OfPod(spec, &pod.Spec)
	if expected.Reason != notice.ReasonContainerRestart && expected.Reason != notice.ReasonContainerCrash {
		f.Actions = markOwedMissed(f.Actions, sequence, expected)
	}
	f.Actions = slices.Concat(prepared, f.Actions, hooks(spec.Cleanup, pod, v1alpha1.StageCleanup, expected, skipped, expected.Reason == notice.ReasonNamespaceDeletion && spec.HookNamespace == ""))
	applyNeeds(f.Actions, sequence, expected)
	if expected.Reason == notice.ReasonNodePressure || expected.Reason == notice.ReasonNodeShutdown {
		layout.Warnings = append(layout.Warnings, "for this reason the kubelet chooses the grace period, which can be as short as 1s, so the times inside the pod are the most that it gets")
	}
	return f, append(layout.Warnings, podWarnings(pod, policy)...)
}

// graceOf returns the pod's grace period, and the one that it had before minGracePeriod raised it, if that did.
func graceOf(pod *corev1.Pod, policy v1alpha1.TerminationPolicySpec) (grace time.Duration, before v1alpha1.Duration) {
	grace = kube.Grace(&pod.Spec)
	if raised := inject.Grace(&pod.Spec, policy); pod.UID == "" && raised > grace {
		return raised, span(grace)
	}
	if seconds, err := strconv.ParseInt(pod.Annotations[v1alpha1.AnnotationGraceBefore], 10, 64); err == nil {
		before = span(kube.Seconds(seconds))
	}
	return grace, before
}

// agentOf gives the policy's explanation, unless the pod has another delivery than that is for.
func agentOf(pod *corev1.Pod, policy *v1alpha1.TerminationPolicy) *v1alpha1.AgentStatus {
	var now *v1alpha1.AgentStatus
	if policy != nil {
		now = policy.Status.Agent
	}
	own := v1alpha1.DeliveryInitContainer
	switch delivery := inject.DeliveryOf(&pod.Spec); {
	case pod.UID == "":
		return now
	case delivery == "":
		return nil
	case delivery == inject.Mounted:
		own = v1alpha1.DeliveryImageVolume
	}
	if now != nil && now.Delivery == own {
		return now
	}
	return &v1alpha1.AgentStatus{Delivery: own, Message: "Chosen when the pod was created, for its runtime and the nodes that it could run on"}
}

// notStopped says why the kubelet does not stop a container when its pod ends for this reason, or returns "". It takes nil for a deferred one.
func notStopped(why notice.Reason, container *corev1.Container) string {
	switch {
	case why == notice.ReasonNodeLost:
		return "nothing runs on a node that is lost"
	case why == notice.ReasonContainerCrash && container != nil, (why == notice.ReasonFailure || why == notice.ReasonCompletion) && container != nil && !kube.IsSidecar(container):
		return "the container has exited by itself"
	}
	return ""
}

// notRunning says that a container of a living pod does not run, so that the kubelet would not stop it, or returns "".
func notRunning(pod *corev1.Pod, container string) string {
	if pod.Status.Phase == "" || kube.Ending(pod) || slices.Contains(kube.Running(pod), container) {
		return ""
	}
	return fmt.Sprintf("container %s is not running", container)
}

// injectedPlans returns the plans that a pod was created with, and its deferred containers in the order that they run.
func injectedPlans(pod *corev1.Pod) (plans []plan.Plan, deferred []corev1.Container) {
	for _, container := range slices.Backward(kube.LongRunning(&pod.Spec)) {
		if p := inject.PlanIn(pod, container); p != nil {
			if plans = append(plans, *p); p.Defer != nil {
				deferred = append(deferred, *container)
			}
		}
	}
	return plans, deferred
}

func lacksHookNamespace(policy *v1alpha1.TerminationPolicy) bool {
	ready := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Reason == v1alpha1.ReasonNoHookNamespace
}

func podWarnings(pod *corev1.Pod, policy *v1alpha1.TerminationPolicy) []string {
	switch injected, _ := inject.DigestIn(pod); {
	case policy == nil:
		return nil
	case lacksHookNamespace(policy):
		return []string{"the hookNamespace " + policy.Spec.HookNamespace + " does not exist or is being deleted, so the hooks will be missed; create it again"}
	case pod.UID == "":
		return nil
	case injected == "" && inject.Digest(policy.Spec) != "":
		return []string{"the pod was created before it had its policy, or while Postlude was down, and has none of the policy's steps; restart it"}
	case injected != inject.Digest(policy.Spec):
		return []string{"the pod has an earlier version of its policy inside it, which is what is shown; restart it to update it"}
	case len(policy.Spec.Cleanup) > 0 && !finalizer.Has(pod, v1alpha1.FinalizerCleanup):
		return []string{"the pod lacks the finalizer " + v1alpha1.FinalizerCleanup + ", so its cleanup is not guaranteed"}
	}
	return nil
}

func inContainer(p plan.Plan, expected Notice, grace time.Duration, sidecar bool) []Action {
	restart, start := expected.Reason == notice.ReasonContainerRestart, time.Time{}
	left := max(p.StepsEnd(start.Add(grace), grace, restart).Sub(start), 0)
	var actions []Action
	for _, step := range p.Steps {
		a := Action{Name: step.Name, Stage: v1alpha1.StageStep, Container: p.Container, Does: stepDoes(step),
			Needs: step.Needs, Skipped: step.Excludes(expected.Reason, expected.Intention)}
		if step.AwaitExit != nil {
			a.Skipped = cmp.Or(a.Skipped, step.AwaitExit.Unfit)
		}
		if left == 0 {
			a.Skipped = cmp.Or(a.Skipped, "no time is left for steps")
		}
		if a.Skipped == "" && step.Signal == nil {
			least, most := stepTime(step, left)
			a.Limit, left = span(most), left-least
		}
		actions = append(actions, a)
	}
	if own := p.OwnHook; own != nil {
		_, most := stepTime(*own, grace)
		actions = append(actions, Action{Name: own.Name, Stage: v1alpha1.StageStep, Container: p.Container, Does: stepDoes(*own), Limit: span(most)})
	}
	return append(actions, Action{Name: plan.StopName, Stage: v1alpha1.StageStop, Container: p.Container, Does: stopDoes(p.Stop, sidecar && !restart)})
}

// stepTime is the least and the most that a step takes, of the time that is left.
func stepTime(step plan.Step, left time.Duration) (least, most time.Duration) {
	most = min(cmp.Or(step.Timeout, left), left)
	switch {
	case step.Sleep != nil:
		least, most = *step.Sleep, min(most, *step.Sleep)
	case step.AwaitQuiet != nil:
		least, most = step.AwaitQuiet.Min, min(most, step.AwaitQuiet.Max)
	}
	return min(least, most), most
}

func stepDoes(step plan.Step) string {
	switch {
	case step.Exec != nil:
		return "run " + commandLine(step.Exec.Command)
	case step.HTTP != nil:
		return fmt.Sprintf("%s %s on port %s", step.HTTP.Method, cmp.Or(step.HTTP.Path, "/"), cmp.Or(step.HTTP.PortName, fmt.Sprint(step.HTTP.Port)))
	case step.Sleep != nil:
		return fmt.Sprintf("sleep for %s", span(*step.Sleep))
	case step.Signal != nil:
		return fmt.Sprintf("send %s", step.Signal.Signal)
	case step.AwaitQuiet != nil:
		return quietDoes(*step.AwaitQuiet)
	case step.AwaitExit != nil:
		return fmt.Sprintf("wait for container %s to exit", step.AwaitExit.Container)
	}
	return "something that this version of the plugin does not know"
}

func quietDoes(await plan.AwaitQuiet) string {
	ports := "every port that the pod serves"
	if await.Port != 0 || await.PortName != "" {
		ports = "port " + cmp.Or(await.PortName, fmt.Sprint(await.Port))
	}
	switch await.Connections {
	case plan.ConnectionsIdle:
		return fmt.Sprintf("wait until %s has been quiet for %s", ports, span(await.Period))
	case plan.ConnectionsClosed:
		return fmt.Sprintf("wait until %s has been quiet for %s and has no open connection", ports, span(await.Period))
	}
	return fmt.Sprintf("wait until %s has had no new connection for %s", ports, span(await.Period))
}

func stopDoes(stop *plan.Stop, last bool) string {
	switch {
	case stop == nil && last:
		return "the kubelet signals it once the other containers have exited"
	case stop == nil:
		return "the kubelet sends the image's stop signal"
	}
	targets := map[plan.Target]string{
		plan.TargetProgram: "the program, past any shell or init", plan.TargetChildren: "the main process's children",
		plan.TargetAll: "every process", plan.TargetMatching: "the processes that match " + stop.Match,
	}
	signal := "SIGTERM"
	if stop.Supervised != nil {
		signal = "the image's stop signal"
	}
	does := fmt.Sprintf("send %s to %s", cmp.Or(string(stop.Signal), signal), cmp.Or(targets[stop.Target], "the main process"))
	if stop.Exec != nil {
		does = "run " + commandLine(stop.Exec.Command)
	}
	for _, next := range stop.Escalate {
		does += fmt.Sprintf(", %s after %s", next.Signal, span(next.After))
	}
	return does + ", and wait for the exit"
}

func commandLine(command []string) string {
	const limit = 100
	words := slices.Clone(command)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"") {
			words[i] = strconv.Quote(word)
		}
	}
	line := strings.Join(words, " ")
	if len(line) > limit {
		return text.Head(line, limit) + "..."
	}
	return line
}
