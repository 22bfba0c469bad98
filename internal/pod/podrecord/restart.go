package podrecord

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// RestartID is the id of the notice for stopping the present run of one container.
func RestartID(pod *corev1.Pod, container string) string {
	var run int32
	if status := kube.Status(pod, container); status != nil {
		run = status.RestartCount
	}
	return fmt.Sprintf("%s-%s-%d", pod.UID, container, run)
}

// laterRuns counts the starts of the container since the run that its record is about.
func laterRuns(rec *v1alpha1.Termination, status *corev1.ContainerStatus) int64 {
	id := rec.Status.Notice.ID
	run, err := strconv.ParseInt(id[strings.LastIndexByte(id, '-')+1:], 10, 32)
	if err != nil {
		return 0
	}
	return int64(status.RestartCount) - run
}

// AwaitRestart finishes a container's record once that run is over.
//
// A stop for an Unknown reason may turn out to be the end of the whole pod. Such
// a record stays open until it proves to be a restart, or [Absorb] takes it over.
func AwaitRestart(rec *v1alpha1.Termination, pod *corev1.Pod, now time.Time) {
	status := kube.Status(pod, rec.Spec.Container)
	if status == nil {
		return
	}
	later := laterRuns(rec, status)
	restarted := later > 0 || (status.State.Waiting != nil && !kube.Ending(pod))
	if !restarted && (status.State.Terminated == nil || IsUnknown(rec)) {
		return
	}
	Refine(rec, reason.Verdict{Reason: notice.ReasonContainerRestart, Intention: notice.IntentionRestartInPlace,
		Evidence: "The container was started again, and the pod lived on"})
	closeStop(rec, pod, true, now, func(status *corev1.ContainerStatus) *corev1.ContainerStateTerminated {
		switch {
		case later == 0 && status.State.Terminated != nil:
			return status.State.Terminated
		case later == 0 || (later == 1 && status.State.Waiting == nil):
			return status.LastTerminationState.Terminated
		}
		return nil
	})
	record.Finish(rec, now)
}

// GiveUpRestart finishes a container's record whose end will never be seen.
func GiveUpRestart(rec *v1alpha1.Termination, now time.Time) {
	closeStop(rec, nil, false, now, nil)
	record.Finish(rec, now)
}

// Absorb moves what a container reported under an Unknown reason into the
// record of its pod, whose end that turned out to be. pod may be nil.
func Absorb(rec, part *v1alpha1.Termination, pod *corev1.Pod) {
	for _, reported := range part.Status.Actions {
		for i, action := range rec.Status.Actions {
			same := action.Stage == reported.Stage && action.Name == reported.Name && action.Container == reported.Container
			if same && action.Stage.InPod() && action.Result == v1alpha1.ResultPending {
				rec.Status.Actions[i] = reported
			}
		}
	}
	for _, reported := range part.Status.Containers {
		if container := containerResult(rec, reported.Name); container != nil && container.Diagnosis == "" {
			container.Diagnosis, container.Killed = reported.Diagnosis, container.Killed || reported.Killed
		}
		// A probe's kill under restartPolicy Never ends the pod, and only this part knows its deadline.
		f := fateOf(part, pod, reported.Name, true, presentExit)
		if container := containerResult(rec, reported.Name); container != nil && f.exit != nil && wasKilled(part, f) {
			container.Killed = true
		}
	}
	if began := part.Status.StartedAt; began != nil && began.Before(rec.Status.StartedAt) {
		rec.Status.StartedAt = began
	}
}
