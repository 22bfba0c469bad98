package podrecord

import (
	"cmp"
	"time"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/notice"
)

// stopPeriod is when a stop began, and how long it may take.
type stopPeriod struct {
	began time.Time
	// exact is false where the stop was noticed late, and began is only an upper bound.
	exact bool
	// grace is nil if it is not known.
	grace *time.Duration
}

func periodOf(b Beginning) stopPeriod {
	pod, why := b.Pod, b.Verdict.Reason
	own := new(cmp.Or(b.Verdict.ProbeGrace, kube.Grace(&pod.Spec)))
	firstExit, lastExit := kube.ExitTimes(pod, b.Now)
	switch {
	case endedByItself(why):
		return stopPeriod{began: lastExit, exact: true, grace: own}
	case why == notice.ReasonNodePressure || why == notice.ReasonNodeShutdown:
		return stopPeriod{began: firstExit}
	case pod.DeletionTimestamp != nil && (b.Stamp == nil || b.Stamp.Actor != ""):
		return deletionPeriod(b, firstExit)
	case kube.Finished(pod):
		return stopPeriod{began: firstExit, grace: own}
	}
	return stopPeriod{began: b.Now, exact: true, grace: own}
}

func deletionPeriod(b Beginning, firstExit time.Time) stopPeriod {
	deleted, exact := reason.DeletedAt(b.Pod)
	switch {
	case exact:
		t := stopPeriod{began: deleted, exact: true, grace: new(kube.Seconds(*b.Pod.DeletionGracePeriodSeconds))}
		if b.Stamp != nil && b.Stamp.At.Truncate(time.Second).Equal(deleted) {
			t.began = b.Stamp.At // It is the same moment, with sub-second precision.
		}
		return t
	case b.Stamp != nil:
		return stopPeriod{began: b.Stamp.At, exact: true, grace: &b.Stamp.Grace}
	case !kube.Finished(b.Pod):
		return stopPeriod{began: deleted, exact: true, grace: new(time.Duration(0))} // A force delete.
	case firstExit.Before(deleted):
		return stopPeriod{began: firstExit}
	}
	return stopPeriod{began: deleted}
}

func endedByItself(reason notice.Reason) bool {
	return reason == notice.ReasonCompletion || reason == notice.ReasonFailure
}
