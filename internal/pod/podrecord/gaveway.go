package podrecord

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
)

// noteGaveWay ends a container's unreported actions as its agent would have, had it had the memory to connect.
// message is what follows [plan.GaveWayPrefix], and hookFailed is what the kubelet says.
func noteGaveWay(rec *v1alpha1.Termination, pod *corev1.Pod, container *v1alpha1.ContainerResult, message string, hookFailed bool) {
	p := reportingPlan(pod, container.Name)
	if p == nil {
		return
	}
	why, _, _ := strings.Cut(text.Head(message, record.MaxMessageBytes/2), "\n")
	for i := range rec.Status.Actions {
		action := &rec.Status.Actions[i]
		if action.Container != container.Name || action.Result != v1alpha1.ResultPending {
			continue
		}
		isOwnHook := action.Stage == v1alpha1.StageStep && action.Name == plan.OwnHookName
		switch {
		case isOwnHook && hookFailed && p.OwnHook != nil && p.OwnHook.Exec != nil: // Beside any other kind, the agent itself fails.
			action.Result, action.Message = v1alpha1.ResultFailed, "it failed or was lost, the kubelet says; "+why
		case isOwnHook:
			action.Result, action.Message = v1alpha1.ResultUnknown, "it was started, and its end could not be reported: "+why
		case action.Stage == v1alpha1.StageStep:
			action.Result, action.Message = v1alpha1.ResultSkipped, why
		case action.Stage == v1alpha1.StageStop && p.Stop != nil && p.Stop.Supervised == nil:
			action.Result, action.Message = v1alpha1.ResultFailed, why+"; the container got its usual stop signal instead"
		}
	}
	container.Diagnosis = "its preStop hook could not carry out the policy, since " + why
}
