package reason

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

const defaultBackoffLimit = 6

// outcome returns the condition which says that the Job is finishing or has finished, or nil.
func outcome(job *batchv1.Job) *batchv1.JobCondition {
	final := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	for _, condition := range job.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && slices.Contains(final, condition.Type) {
			return &condition
		}
	}
	return nil
}

func suspended(job *batchv1.Job) bool { return job.Spec.Suspend != nil && *job.Spec.Suspend }

// pastDeadline works the deadline out, since the pods are deleted before the condition is stored.
func pastDeadline(e Evidence, job *batchv1.Job) bool {
	if condition := outcome(job); condition != nil {
		return condition.Reason == batchv1.JobReasonDeadlineExceeded
	}
	limit, start := job.Spec.ActiveDeadlineSeconds, job.Status.StartTime
	return !suspended(job) && limit != nil && start != nil && !e.Now.Before(start.Add(kube.Seconds(*limit)))
}

// jobStopped finds a state in which the Job controller deletes all of its pods.
func jobStopped(e Evidence, job *batchv1.Job) finding {
	switch {
	case pastDeadline(e, job):
		return found(notice.ReasonDeadlineExceeded, fmt.Sprintf("Job %s has passed its activeDeadlineSeconds", job.Name))
	case suspended(job):
		return found(notice.ReasonSuspension, fmt.Sprintf("Job %s is suspended", job.Name))
	}
	return finding{}
}

func jobRemoved(e Evidence, job *batchv1.Job) finding {
	if f := jobStopped(e, job); f.ok() {
		return f
	}
	// For any other cause, the Job controller first removes its tracking finalizer.
	if outcome(job) != nil || slices.Contains(e.Pod.Finalizers, batchv1.JobTrackingFinalizer) {
		return found(notice.ReasonDeletion, fmt.Sprintf("Job %s has its outcome and is removing the pods that still run", job.Name))
	}
	switch parallelism := replicas(job.Spec.Parallelism); {
	case parallelism == 0:
		return found(notice.ReasonScaleToZero, fmt.Sprintf("Job %s has a parallelism of 0", job.Name))
	case loweredBelow(e, job, max(job.Status.Active, e.Siblings.Active), parallelism):
		return found(notice.ReasonScaleDown, fmt.Sprintf("The parallelism of Job %s was lowered to %d", job.Name, parallelism))
	}
	return finding{}
}

func jobIntention(e Evidence, job *batchv1.Job, reason notice.Reason) notice.Intention {
	// The Job's condition is stored only after its controller has deleted the pods.
	finishing := outcome(job) != nil || (reason == notice.ReasonDeletion && roleOf(e.Deleter) != person)
	switch {
	case reason == notice.ReasonCompletion || finishing || pastDeadline(e, job):
		return notice.IntentionNoRestart
	case suspended(job) || reason == notice.ReasonScaleDown || reason == notice.ReasonScaleToZero || reason == notice.ReasonUnknown:
		return notice.IntentionUnknown // The work is not done, and may be taken up again.
	case job.Spec.PodFailurePolicy != nil || job.Spec.BackoffLimitPerIndex != nil:
		return notice.IntentionUnknown // How this pod counts is not known yet.
	case job.Spec.Completions == nil && job.Status.Succeeded > 0:
		return notice.IntentionNoRestart // A work queue starts no pod after its first success.
	}
	if failuresWithThisPod(e, job) > ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit) {
		return notice.IntentionNoRestart
	}
	return notice.IntentionRestartElsewhere
}

// failuresWithThisPod counts the Job's failed pods, this one exactly once. A
// deleted pod counts as failed too.
func failuresWithThisPod(e Evidence, job *batchv1.Job) int32 {
	failures, listed := job.Status.Failed, false
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		for _, uid := range uncounted.Failed {
			failures++
			listed = listed || uid == e.Pod.UID
		}
	}
	if e.AwaitsJobCount && !listed {
		failures++
	}
	return max(failures, 1)
}
