package forecast

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/cause"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

// IfDeleted says what the pod would be told if the user now deleted the object
// with this UID: the pod itself, or one of its owners.
func IfDeleted(e cause.Evidence, object types.UID, user string) Told {
	switch i := slices.IndexFunc(e.Owners, func(o cause.Owner) bool { return o.UID == object }); {
	case kube.Ending(e.Pod):
	case i >= 0:
		e.Owners, e.Deleter = gone(e.Owners, i), kube.GarbageCollector
		e.Owners[i].DeletedBy = user
	default:
		e.Deleter = user
	}
	verdict := cause.Decide(e)
	return Told{verdict.Reason, verdict.Intention, verdict.Evidence}
}

// gone removes the owners up to the given one, as a background cascade does.
func gone(owners []cause.Owner, last int) []cause.Owner {
	owners = slices.Clone(owners)
	for i := range owners[:last+1] {
		owners[i].State, owners[i].Object = cause.Gone, nil
	}
	return owners
}

// IfEndedFor says what the pod would be told if it ended for the reason, or why it cannot.
func IfEndedFor(e cause.Evidence, reason notice.Reason) (Told, error) {
	told := Told{Reason: reason, Intention: notice.IntentionNoRestart}
	var controller metav1.Object
	whose := "a pod with no owner"
	if len(e.Owners) > 0 {
		controller, whose = e.Owners[0].Object, "a pod of "+e.Owners[len(e.Owners)-1].String()
	}
	_, daemon := controller.(*appsv1.DaemonSet)
	_, job := controller.(*batchv1.Job)
	_, cronJob := controller.(*batchv1.CronJob)
	possible := true
	switch reason {
	case notice.ReasonNamespaceDeletion:
	case notice.ReasonContainerRestart:
		told.Intention = notice.IntentionRestartInPlace
	case notice.ReasonNodeMismatch:
		possible = daemon
	case notice.ReasonScaleDown, notice.ReasonScaleToZero:
		if possible = len(e.Owners) > 0 && !daemon; job {
			told.Intention = cause.IntentionFor(e, reason)
		}
	case notice.ReasonOwnerDeletion:
		possible, e.Owners = len(e.Owners) > 0, gone(e.Owners, len(e.Owners)-1)
		told.Intention = cause.IntentionFor(e, reason)
	case notice.ReasonSuspension:
		possible, told.Intention = job || cronJob, notice.IntentionUnknown
	case notice.ReasonDeadlineExceeded:
		if !job || e.Pod.Spec.ActiveDeadlineSeconds != nil {
			told.Intention = cause.IntentionFor(e, reason)
		}
	case notice.ReasonUpdate:
		possible, told.Intention = len(e.Owners) > 0, cause.IntentionFor(e, reason)
	case notice.ReasonCompletion:
		possible, told.Intention = e.Pod.Spec.RestartPolicy != corev1.RestartPolicyAlways, cause.IntentionFor(e, reason)
	default:
		told.Intention = cause.IntentionFor(e, reason)
	}
	if !possible {
		return Told{}, fmt.Errorf("%s never ends for the reason %s; choose another --reason", whose, reason)
	}
	return told, nil
}
