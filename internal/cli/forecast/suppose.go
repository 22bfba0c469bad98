package forecast

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/notice"
)

// IfDeleted says what the pod would be told if the user now deleted the object
// with this UID: the pod itself, or one of its owners.
func IfDeleted(e reason.Evidence, object types.UID, user string) Told {
	switch i := slices.IndexFunc(e.Owners, func(o reason.Owner) bool { return o.UID == object }); {
	case kube.Ending(e.Pod):
	case i >= 0:
		e.Owners, e.Deleter = gone(e.Owners, i), kube.GarbageCollector
		e.Owners[i].DeletedBy = user
	default:
		e.Deleter = user
	}
	verdict := reason.Decide(e)
	return Told{verdict.Reason, verdict.Intention, verdict.Evidence}
}

// gone removes the owners up to the given one, as a background cascade does.
func gone(owners []reason.Owner, last int) []reason.Owner {
	owners = slices.Clone(owners)
	for i := range owners[:last+1] {
		owners[i].State, owners[i].Object = reason.Gone, nil
	}
	return owners
}

// IfEndedFor says what the pod would be told if it ended for the reason, or why it cannot.
func IfEndedFor(e reason.Evidence, why notice.Reason) (Told, error) {
	told := Told{Reason: why, Intention: notice.IntentionNoRestart}
	var controller metav1.Object
	whose := "a pod with no owner"
	if len(e.Owners) > 0 {
		controller, whose = e.Owners[0].Object, "a pod of "+e.Owners[len(e.Owners)-1].String()
	}
	_, daemon := controller.(*appsv1.DaemonSet)
	_, job := controller.(*batchv1.Job)
	_, cronJob := controller.(*batchv1.CronJob)
	possible := true
	switch why {
	case notice.ReasonNamespaceDeletion:
	case notice.ReasonContainerRestart:
		told.Intention = notice.IntentionRestartInPlace
	case notice.ReasonNodeMismatch:
		possible = daemon
	case notice.ReasonScaleDown, notice.ReasonScaleToZero:
		if possible = len(e.Owners) > 0 && !daemon; job {
			told.Intention = reason.IntentionFor(e, why)
		}
	case notice.ReasonOwnerDeletion:
		possible, e.Owners = len(e.Owners) > 0, gone(e.Owners, len(e.Owners)-1)
		told.Intention = reason.IntentionFor(e, why)
	case notice.ReasonSuspension:
		possible, told.Intention = job || cronJob, notice.IntentionUnknown
	case notice.ReasonDeadlineExceeded:
		if !job || e.Pod.Spec.ActiveDeadlineSeconds != nil {
			told.Intention = reason.IntentionFor(e, why)
		}
	case notice.ReasonUpdate:
		possible, told.Intention = len(e.Owners) > 0, reason.IntentionFor(e, why)
	case notice.ReasonCompletion:
		possible, told.Intention = e.Pod.Spec.RestartPolicy != corev1.RestartPolicyAlways, reason.IntentionFor(e, why)
	default:
		told.Intention = reason.IntentionFor(e, why)
	}
	if !possible {
		return Told{}, fmt.Errorf("%s never ends for the reason %s; choose another --reason", whose, why)
	}
	return told, nil
}
