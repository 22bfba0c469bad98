package job

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/internal/hook/driver"
)

// missingObject matches the kubelet's and the Job controller's words for an
// object that a pod needs. We may not read Secrets, so we cannot look ourselves.
var missingObject = regexp.MustCompile(`(?i)\b(secret|serviceaccount|configmap)s? "[^"]+" not found`)

// StateOf returns the state that a Job's own status shows.
func StateOf(job *batchv1.Job) driver.State {
	switch {
	case job.Status.Succeeded > 0:
		return driver.Succeeded
	case job.Status.Failed > 0 || failedCondition(job) != nil:
		return driver.Failed
	case ptr.Deref(job.Status.Ready, 0) > 0:
		return driver.Running
	}
	return driver.Starting
}

func failedCondition(job *batchv1.Job) *batchv1.JobCondition {
	for i, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget) && c.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

// inspection is a Job with what explains its state.
type inspection struct {
	job *batchv1.Job
	// pod is nil if the Job has none.
	pod *corev1.Pod
	// warning is the latest about the pod, or else about the Job.
	warning string
	// unreachable names the Job's node if that has stopped reporting.
	unreachable string
}

func (in inspection) toOutcome() driver.Outcome {
	result := driver.Outcome{State: StateOf(in.job)}
	if in.pod != nil && in.pod.Status.Phase == corev1.PodSucceeded {
		result.State = driver.Succeeded
	}
	c := in.container()
	if c != nil && c.State.Terminated != nil && result.State >= driver.Succeeded {
		result.ExitCode = ptr.To(c.State.Terminated.ExitCode)
	}
	switch {
	case result.State == driver.Failed:
		result.Message = in.whyFailed(c)
	case result.State == driver.Starting && in.pod != nil && in.pod.Status.Phase != corev1.PodPending:
		result.State = driver.Running
	case result.State == driver.Starting:
		result.Message = in.whyNotStarted()
		if missingObject.MatchString(result.Message) {
			result.State = driver.Failed
		}
	}
	return result
}

func (in inspection) statuses() []corev1.ContainerStatus {
	if in.pod == nil {
		return nil
	}
	return slices.Concat(in.pod.Status.ContainerStatuses, in.pod.Status.InitContainerStatuses)
}

// container picks the one whose result is recorded: the first that failed, or else the first that ran.
func (in inspection) container() *corev1.ContainerStatus {
	ran := slices.DeleteFunc(in.statuses(), func(c corev1.ContainerStatus) bool {
		return c.State.Running == nil && c.State.Terminated == nil
	})
	if len(ran) == 0 {
		return nil
	}
	if in.pod.Status.Phase == corev1.PodSucceeded { // A sidecar's exit code does not count.
		return &ran[0]
	}
	i := slices.IndexFunc(ran, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.ExitCode != 0
	})
	return &ran[max(i, 0)]
}

func (in inspection) whyFailed(c *corev1.ContainerStatus) string {
	switch condition := failedCondition(in.job); {
	case in.pod != nil && in.pod.Status.Reason != "":
		return fmt.Sprintf("its pod failed with %s: %s", in.pod.Status.Reason, in.pod.Status.Message)
	case c != nil && c.State.Terminated != nil && c.State.Terminated.ExitCode != 0:
		exit := c.State.Terminated
		why := fmt.Sprintf("container %s exited with code %d", c.Name, exit.ExitCode)
		if exit.Reason == "Error" || exit.Reason == "" {
			return why
		}
		return fmt.Sprintf("%s (%s)", why, cmp.Or(exit.Message, exit.Reason))
	case condition != nil && condition.Reason == batchv1.JobReasonDeadlineExceeded:
		return "its Job passed its deadline"
	}
	return "its pod was deleted before it finished"
}

func (in inspection) whyNotStarted() string {
	if in.unreachable != "" {
		return fmt.Sprintf("node %s cannot be reached", in.unreachable)
	}
	for _, c := range in.statuses() {
		if w := c.State.Waiting; w != nil && w.Message != "" {
			return fmt.Sprintf("container %s cannot start (%s): %s", c.Name, w.Reason, w.Message)
		}
	}
	switch {
	case in.warning == "":
		return ""
	case in.pod == nil:
		return "its pod cannot be created: " + in.warning
	}
	return "its pod has not started: " + in.warning
}
