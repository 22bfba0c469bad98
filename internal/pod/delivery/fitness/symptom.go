package fitness

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/wire/plan"
)

// TrialTimeout is how long a trial may take before it counts as stalled.
const TrialTimeout = 2 * time.Minute

const (
	// reasonStartError is a container whose command the runtime could not start.
	reasonStartError = "StartError"
	noExec           = "it cannot execute a program in an emptyDir on disk"
	maxWhyBytes      = 300
)

// Judge returns what a trial pod has shown so far.
func Judge(trial *corev1.Pod, events []corev1.Event, now time.Time) Verdict {
	var state corev1.ContainerState
	if status := kube.Status(trial, inject.TrialContainer); status != nil {
		state = status.State
	}
	switch exit, mount := state.Terminated, failedMount(trial, events); {
	case exit != nil && exit.ExitCode == 0:
		return Verdict{Outcome: Works, At: now}
	case exit != nil && exit.ExitCode == plan.ExitNotExecutable:
		return Verdict{Outcome: Fails, Why: noExec, At: now}
	case mount != "":
		return Verdict{Outcome: Fails, Why: mount, At: now}
	case kube.Finished(trial) || now.Sub(trial.CreationTimestamp.Time) >= TrialTimeout:
		reason, message := explain(state)
		why := "its trial pod shows nothing: " + cmp.Or(trial.Status.Reason, reason, string(trial.Status.Phase)) + " " + cmp.Or(trial.Status.Message, message)
		return Verdict{Outcome: Stalled, Why: text.Head(strings.TrimSpace(why), maxWhyBytes), At: now}
	}
	return Verdict{}
}

func explain(state corev1.ContainerState) (reason, message string) {
	switch {
	case state.Waiting != nil:
		return state.Waiting.Reason, state.Waiting.Message
	case state.Terminated != nil:
		return state.Terminated.Reason, state.Terminated.Message
	}
	return "", ""
}

// neverRan reports whether the container's command has yet to be started for the first time.
func neverRan(status corev1.ContainerStatus) bool {
	return !slices.ContainsFunc([]corev1.ContainerState{status.State, status.LastTerminationState}, func(s corev1.ContainerState) bool {
		return s.Running != nil || (s.Terminated != nil && s.Terminated.Reason != reasonStartError)
	})
}

// AwaitsVolumes reports whether the pod is at the stage of its start of which only events tell.
func AwaitsVolumes(pod *corev1.Pod) bool {
	return kube.Condition(pod, corev1.PodReadyToStartContainers).Type == "" && !slices.ContainsFunc(kube.Statuses(pod), hasRun)
}

func hasRun(status corev1.ContainerStatus) bool { return !neverRan(status) }

// failedMount says how the pod shows that the agent's image volume keeps a container from starting, or returns "".
func failedMount(pod *corev1.Pod, events []corev1.Event) string {
	reasons := []string{"CreateContainerError", "RunContainerError", "ImageVolumeMountFailed", reasonStartError}
	// The first two are from a containerd and a CRI-O that take the mount for one without a source.
	signs := []string{`failed to mkdir ""`, "HostPath is empty", "image volume", plan.AgentPath}
	for _, status := range slices.DeleteFunc(kube.Statuses(pod), hasRun) {
		for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
			reason, message := explain(state)
			if slices.Contains(reasons, reason) && slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(message, sign) }) {
				return text.Head("its runtime said: "+message, maxWhyBytes)
			}
		}
	}
	if AwaitsVolumes(pod) && slices.ContainsFunc(events, func(e corev1.Event) bool {
		return e.Reason == "FailedMount" && strings.Contains(e.Message, `"`+inject.VolumeBin+`" err=no volume plugin matched`)
	}) {
		return "its kubelet has the feature gate ImageVolume off"
	}
	return ""
}

// failedCopy is [failedMount] for the installer, which goes on running while its copy cannot be executed.
func failedCopy(pod *corev1.Pod) string {
	status := kube.Status(pod, inject.InstallerName)
	if status == nil {
		return ""
	}
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	if (exit == nil && status.State.Running != nil) || (exit != nil && exit.ExitCode == plan.ExitNotExecutable) {
		return noExec
	}
	return ""
}
