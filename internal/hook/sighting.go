package hook

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// missingObject matches the kubelet's and the Job controller's words for an
// object that a pod needs. We may not read Secrets, so we cannot look ourselves.
var missingObject = regexp.MustCompile(`(?i)\b(secret|serviceaccount|configmap)s? "[^"]+" not found`)

// stateOf is how a Job stands by its own status.
func stateOf(job *batchv1.Job) state {
	switch {
	case job.Status.Succeeded > 0:
		return succeeded
	case job.Status.Failed > 0 || failedCondition(job) != nil:
		return failed
	case ptr.Deref(job.Status.Ready, 0) > 0:
		return running
	}
	return starting
}

func failedCondition(job *batchv1.Job) *batchv1.JobCondition {
	for i, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget) && c.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

// sighting is a Job with what explains its state.
type sighting struct {
	job *batchv1.Job
	// pod is nil if the Job has none.
	pod *corev1.Pod
	// warning is the latest about the pod, or else about the Job.
	warning string
	// unreachable names the Job's node if that has stopped reporting.
	unreachable string
}

func (s sighting) outcome() outcome {
	result := outcome{state: stateOf(s.job)}
	if s.pod != nil && s.pod.Status.Phase == corev1.PodSucceeded {
		result.state = succeeded
	}
	c := s.container()
	if c != nil && c.State.Terminated != nil && result.state >= succeeded {
		result.exitCode = ptr.To(c.State.Terminated.ExitCode)
	}
	switch {
	case result.state == failed:
		result.message = s.whyFailed(c)
	case result.state == starting && s.pod != nil && s.pod.Status.Phase != corev1.PodPending:
		result.state = running
	case result.state == starting:
		result.message = s.whyNotStarted()
		if missingObject.MatchString(result.message) {
			result.state = failed
		}
	}
	return result
}

func (s sighting) statuses() []corev1.ContainerStatus {
	if s.pod == nil {
		return nil
	}
	return slices.Concat(s.pod.Status.ContainerStatuses, s.pod.Status.InitContainerStatuses)
}

// container picks the one that speaks for the pod: the first that failed, or else the first that ran.
func (s sighting) container() *corev1.ContainerStatus {
	ran := slices.DeleteFunc(s.statuses(), func(c corev1.ContainerStatus) bool {
		return c.State.Running == nil && c.State.Terminated == nil
	})
	if len(ran) == 0 {
		return nil
	}
	if s.pod.Status.Phase == corev1.PodSucceeded { // A sidecar's exit code does not count.
		return &ran[0]
	}
	i := slices.IndexFunc(ran, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.ExitCode != 0
	})
	return &ran[max(i, 0)]
}

func (s sighting) whyFailed(c *corev1.ContainerStatus) string {
	switch condition := failedCondition(s.job); {
	case s.pod != nil && s.pod.Status.Reason != "":
		return fmt.Sprintf("its pod failed with %s: %s", s.pod.Status.Reason, s.pod.Status.Message)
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

func (s sighting) whyNotStarted() string {
	if s.unreachable != "" {
		return fmt.Sprintf("node %s cannot be reached", s.unreachable)
	}
	for _, c := range s.statuses() {
		if w := c.State.Waiting; w != nil && w.Message != "" {
			return fmt.Sprintf("container %s cannot start (%s): %s", c.Name, w.Reason, w.Message)
		}
	}
	switch {
	case s.warning == "":
		return ""
	case s.pod == nil:
		return "its pod cannot be created: " + s.warning
	}
	return "its pod has not started: " + s.warning
}
