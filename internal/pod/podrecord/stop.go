package podrecord

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
)

const (
	waitingForContainers = "waiting for the containers to stop"
	// LastReports is how long past its exit, or past its deadline if it is gone, a pod may still report.
	// The kubelet gives even a force-deleted one about 3 s.
	LastReports = 5 * time.Second
)

// Sighting is the present state of a pod that is ending.
type Sighting struct {
	// Pod is nil if it went without our seeing its last state.
	Pod  *corev1.Pod
	Gone bool
	// NodeLost means that its node is deleted or out of service. NotReady is not enough: a cut-off pod still runs.
	NodeLost bool
	Now      time.Time
}

// AwaitStop moves a pod's record on. It returns false while the containers are
// still waited for, with the time at which that ends by the clock, if any.
func AwaitStop(rec *v1alpha1.Termination, s Sighting) (stopped bool, until time.Time) {
	if rec.Status.StoppedAt != nil {
		return true, time.Time{}
	}
	confirmed := s.Pod != nil && kube.Exited(s.Pod)
	if !confirmed && !s.NodeLost {
		until = giveUpAt(rec, s)
		if until.IsZero() || s.Now.Before(until) {
			awaited, shown := describeWait(rec, s, until)
			record.Wait(rec, v1alpha1.PhaseStopping, awaited, shown)
			return false, until
		}
	}
	closeStop(rec, s.Pod, confirmed, s.Now, presentExit)
	return true, time.Time{}
}

// giveUpAt is zero for as long as a kubelet can be expected to report the exit.
func giveUpAt(rec *v1alpha1.Termination, s Sighting) time.Time {
	began := rec.CreationTimestamp.Time
	if rec.Status.StartedAt != nil {
		began = rec.Status.StartedAt.Time
	}
	end := began.Add(Grace(rec))
	switch {
	case s.Gone:
		return end.Add(LastReports)
	case s.Pod.DeletionGracePeriodSeconds != nil && *s.Pod.DeletionGracePeriodSeconds == 0:
		// A force delete does not cut short a stop that the kubelet has begun.
		return began.Add(max(Grace(rec), kube.Grace(&s.Pod.Spec), LastReports))
	}
	return time.Time{}
}

func describeWait(rec *v1alpha1.Termination, s Sighting, until time.Time) (awaited string, shown time.Time) {
	switch {
	case !until.IsZero():
		return "waiting for the exit of a pod that was force deleted, or for its grace period to pass", until
	case !deadline(rec).IsZero() && s.Now.After(Overdue(rec)):
		return fmt.Sprintf("waiting for node %s to report the exit; if it is down for good, delete it or taint it %s",
			rec.Spec.NodeName, corev1.TaintNodeOutOfService), time.Time{}
	}
	return waitingForContainers, deadline(rec)
}

// Overdue is when a working kubelet would long have reported the exit.
func Overdue(rec *v1alpha1.Termination) time.Time { return deadline(rec).Add(20 * time.Second) }

// NoteExits adds the exit codes that are known so far.
func NoteExits(rec *v1alpha1.Termination, pod *corev1.Pod) {
	for i := range rec.Status.Containers {
		container := &rec.Status.Containers[i]
		if status := kube.Status(pod, container.Name); status != nil && wasSeen(status.State.Terminated) {
			container.ExitCode = new(status.State.Terminated.ExitCode)
		}
	}
}
