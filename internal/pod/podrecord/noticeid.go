package podrecord

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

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
