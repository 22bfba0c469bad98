package reason

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/notice"
)

// unwanted finds proof that the pod's owner no longer wants this very pod.
func unwanted(e Evidence) finding {
	return first(e, namespaceDeleted, topOwnerDeleted, scaledToZero, ordinalOutOfRange, nodeMismatch)
}

func namespaceDeleted(e Evidence) finding {
	if !e.NamespaceDeleted {
		return finding{}
	}
	return found(WhyDeleted(Deleted{Namespace: e.Pod.Namespace, NamespaceDeleted: true}))
}

func topOwnerDeleted(e Evidence) finding {
	if len(e.Owners) == 0 {
		return finding{}
	}
	top := e.top()
	switch {
	case top.State == Replaced && top.Object.GetDeletionTimestamp() == nil:
		return found(notice.ReasonUpdate, fmt.Sprintf("%s was deleted and replaced by one of the same name", top))
	case top.deleted():
		return found(notice.ReasonOwnerDeletion, fmt.Sprintf("%s was deleted%s", top, by(top.DeletedBy)))
	case top.State == Unreadable && top.Foreign && collectedBelowTop(e):
		return found(notice.ReasonOwnerDeletion, fmt.Sprintf("The garbage collector is removing what %s owned", top))
	}
	return finding{}
}

// collectedBelowTop reports whether the garbage collector took the top owner's
// dependent, which it does only once that owner is deleted.
func collectedBelowTop(e Evidence) bool {
	actor := e.Deleter
	if len(e.Owners) > 1 {
		below := e.Owners[len(e.Owners)-2]
		if !below.deleted() {
			return false
		}
		actor = below.DeletedBy
	}
	why, _ := WhyDeleted(Deleted{Actor: actor})
	return why == notice.ReasonOwnerDeletion
}

func by(user string) string {
	if user == "" {
		return ""
	}
	return " by " + user
}

func scaledToZero(e Evidence) finding {
	depth, count := 0, int32(-1)
	switch owner := e.direct().(type) {
	case *appsv1.StatefulSet:
		count = replicas(owner.Spec.Replicas)
	case *appsv1.ReplicaSet, *corev1.ReplicationController:
		// Under an owner, emptying a ReplicaSet may be a step of a rollout.
		if len(e.Owners) == 1 {
			count = setOf(e).wanted
		}
	}
	if deployment, ok := live[*appsv1.Deployment](e, 1); ok {
		depth, count = 1, replicas(deployment.Spec.Replicas)
	}
	if count != 0 {
		return finding{}
	}
	return found(notice.ReasonScaleToZero, fmt.Sprintf("%s has 0 replicas", e.Owners[depth]))
}

// ownerBelowTopDeleted explains a pod whose ReplicaSet or Job was deleted while the top owner was not.
func ownerBelowTopDeleted(e Evidence) finding {
	if roleOf(e.Deleter) == person {
		return finding{}
	}
	for i := len(e.Owners) - 2; i >= 0; i-- {
		owner, above := e.Owners[i], e.Owners[i+1]
		if !owner.deleted() {
			continue
		}
		if above.State != Live {
			return found(notice.ReasonUnknown, fmt.Sprintf("%s was deleted%s, and its owner %s cannot be read", owner, by(owner.DeletedBy), above))
		}
		if cronJob, ok := above.Object.(*batchv1.CronJob); ok && cronJob.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
			switch roleOf(owner.DeletedBy) {
			case cronJobController, controllerManager:
				return found(notice.ReasonUpdate, fmt.Sprintf("%s replaces %s with its next run", above, owner))
			case nobody:
				return found(notice.ReasonUnknown, fmt.Sprintf("%s was deleted, either by a person or by %s for its next run", owner, above))
			default:
			}
		}
		return found(notice.ReasonDeletion, fmt.Sprintf("%s was deleted%s, and %s was not", owner, by(owner.DeletedBy), above))
	}
	return finding{}
}

// removedByController explains a delete that came from the pod's own controller.
func removedByController(e Evidence) finding {
	role := roleOf(e.Deleter)
	if job, ok := e.direct().(*batchv1.Job); ok && role == nobody && e.Pod.DeletionTimestamp != nil {
		return jobStopped(e, job) // The Job's state says it all, so a missed delete costs nothing.
	}
	if role != workloadController && role != controllerManager {
		return finding{}
	}
	switch owner := e.direct().(type) {
	case *appsv1.ReplicaSet, *corev1.ReplicationController:
		return setRemoved(e)
	case *appsv1.StatefulSet:
		return statefulSetRemoved(e, owner)
	case *appsv1.DaemonSet:
		return daemonSetRemoved(e, owner)
	case *batchv1.Job:
		return jobRemoved(e, owner)
	}
	return finding{}
}
