package reason

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/notice"
)

// IntentionFor says what would come next if the pod ended for the reason.
func IntentionFor(e Evidence, reason notice.Reason) notice.Intention {
	e.Owners = attached(e.Owners)
	return intention(e, reason)
}

// intention reads what comes next from the owners' live state. The reason only
// adds what that state cannot show, such as which pod a ReplicaSet picked.
func intention(e Evidence, reason notice.Reason) notice.Intention {
	switch {
	case e.NamespaceDeleted || (len(e.Owners) == 0 && e.CreatedBare):
		return notice.IntentionNoRestart
	case len(e.Owners) == 0:
		return notice.IntentionUnknown // An orphan may be adopted, or replaced by a new owner.
	case e.top().deleted():
		return afterTopOwner(e, reason)
	case slices.ContainsFunc(e.Owners, Owner.deleted):
		return afterOwnerBelowTop(e, reason)
	}
	switch owner := e.direct().(type) {
	case *appsv1.ReplicaSet, *corev1.ReplicationController:
		return setIntention(e, reason)
	case *appsv1.StatefulSet:
		return statefulSetIntention(e, owner, reason)
	case *appsv1.DaemonSet:
		return daemonSetIntention(e, owner)
	case *batchv1.Job:
		next := jobIntention(e, owner, reason)
		if next == notice.IntentionNoRestart && reason != notice.ReasonCompletion && e.top().Foreign {
			return notice.IntentionUnknown // Whatever made the Job may make it again.
		}
		return next
	}
	return notice.IntentionUnknown
}

func afterTopOwner(e Evidence, reason notice.Reason) notice.Intention {
	top := e.top()
	if top.Foreign {
		return notice.IntentionUnknown // Whatever made it may make another.
	}
	if top.State == Replaced && top.Object.GetDeletionTimestamp() == nil {
		return underReplacement(e, top.Object, reason)
	}
	// While the top owner waits for a finalizer and nothing cascades, its ReplicaSet or Job goes on replacing pods.
	if top.State == Deleting && !slices.Contains(top.Object.GetFinalizers(), metav1.FinalizerDeleteDependents) {
		switch owner := e.direct().(type) {
		case *appsv1.ReplicaSet:
			return elsewhereIfWanted(owner.Spec.Replicas)
		case *batchv1.Job:
			return jobIntention(e, owner, reason)
		}
	}
	return notice.IntentionNoRestart
}

func underReplacement(e Evidence, replacement metav1.Object, reason notice.Reason) notice.Intention {
	switch owner := replacement.(type) {
	case *appsv1.StatefulSet:
		return statefulSetIntention(e, owner, reason)
	case *appsv1.DaemonSet:
		return daemonSetIntention(e, owner)
	case *appsv1.Deployment:
		return elsewhereIfWanted(owner.Spec.Replicas)
	case *appsv1.ReplicaSet:
		return elsewhereIfWanted(owner.Spec.Replicas)
	case *corev1.ReplicationController:
		return elsewhereIfWanted(owner.Spec.Replicas)
	case *batchv1.Job:
		return notice.IntentionRestartElsewhere
	}
	return notice.IntentionUnknown
}

func afterOwnerBelowTop(e Evidence, reason notice.Reason) notice.Intention {
	if deployment, ok := live[*appsv1.Deployment](e, 1); ok {
		return elsewhereIfWanted(deployment.Spec.Replicas)
	}
	if _, ok := live[*batchv1.CronJob](e, 1); ok && reason != notice.ReasonUnknown {
		if reason == notice.ReasonUpdate {
			return notice.IntentionRestartElsewhere
		}
		return notice.IntentionNoRestart // The next run is no successor of this one.
	}
	return notice.IntentionUnknown
}

func elsewhereIfWanted(count *int32) notice.Intention {
	if replicas(count) == 0 {
		return notice.IntentionNoRestart
	}
	return notice.IntentionRestartElsewhere
}
