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

// AwaitRestart finishes a container's record once that run is over.
//
// A stop for an Unknown reason may turn out to be the end of the whole pod. Such
// a record stays open until it proves to be a restart, or [Merge] takes it over.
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
	}, nil)
	record.Finish(rec, now)
}

// GiveUpRestart finishes a container's record whose end will never be seen.
func GiveUpRestart(rec *v1alpha1.Termination, now time.Time) {
	closeStop(rec, nil, false, now, nil, nil)
	record.Finish(rec, now)
}

// Merge copies what a container reported under an Unknown reason into the
// record of its pod, once that stop proves to be the end of the pod. pod may be nil.
func Merge(rec, part *v1alpha1.Termination, pod *corev1.Pod) {
	for _, reported := range part.Status.Actions {
		action := record.FindAction(rec, reported.Stage, reported.Container, reported.Name)
		if action != nil && action.Stage.InPod() && action.Result == v1alpha1.ResultPending {
			*action = reported
		}
	}
	for _, reported := range part.Status.Containers {
		container := containerResult(rec, reported.Name)
		if container == nil {
			continue
		}
		if container.Diagnosis == "" {
			container.Diagnosis, container.Killed = reported.Diagnosis, container.Killed || reported.Killed
		}
		// A probe's kill under restartPolicy Never ends the pod, and only the container's record has its deadline.
		if ended := exitOf(part, pod, reported.Name, true, currentExit); ended.exit != nil && wasKilled(part, ended) {
			container.Killed = true
		}
	}
	if began := part.Status.StartedAt; began != nil && began.Before(rec.Status.StartedAt) {
		rec.Status.StartedAt = began
	}
}

// NoticeID identifies a stop: the end of the pod if container is empty, and otherwise the end of that container's current run.
func NoticeID(pod *corev1.Pod, container string) string {
	if container == "" {
		return string(pod.UID)
	}
	var run int32
	if status := kube.Status(pod, container); status != nil {
		run = status.RestartCount
	}
	return fmt.Sprintf("%s-%s-%d", pod.UID, container, run)
}

// laterRuns counts the starts of the container since the run that its record is about.
// The record stores that run's restart count only as the last part of its [NoticeID].
func laterRuns(rec *v1alpha1.Termination, status *corev1.ContainerStatus) int64 {
	id := rec.Status.Notice.ID
	run, err := strconv.ParseInt(id[strings.LastIndexByte(id, '-')+1:], 10, 32)
	if err != nil {
		return 0
	}
	return int64(status.RestartCount) - run
}
