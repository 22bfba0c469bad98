package reason

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/notice"
)

// The Deployment controller's annotations on a ReplicaSet.
const (
	annotationDesiredReplicas = "deployment.kubernetes.io/desired-replicas"
	annotationRevision        = "deployment.kubernetes.io/revision"
	// annotationRevisionHistory is on one that a rollback has made the newest again.
	annotationRevisionHistory = "deployment.kubernetes.io/revision-history"
)

// set is a ReplicaSet or a ReplicationController.
type set struct {
	wanted, present int32
	// lowered is set where a change of the spec can account for a surplus.
	lowered bool
}

func setOf(e Evidence) set {
	switch owner := e.direct().(type) {
	case *appsv1.ReplicaSet:
		return newSet(e, owner, replicas(owner.Spec.Replicas), owner.Status.Replicas, owner.Status.ObservedGeneration)
	case *corev1.ReplicationController:
		return newSet(e, owner, replicas(owner.Spec.Replicas), owner.Status.Replicas, owner.Status.ObservedGeneration)
	}
	return set{present: e.Siblings.Active}
}

// newSet relies on the controller deleting pods before it writes its status. So in
// a scale-down the status is of an older spec, except on a later try. Then only the
// pods that we watch count, since the status also counts one that was just adopted.
func newSet(e Evidence, owner metav1.Object, wanted, reported int32, observed int64) set {
	firstTry := owner.GetGeneration() > firstGeneration && observed < owner.GetGeneration()
	return set{
		wanted:  wanted,
		present: max(reported, e.Siblings.Active), // Either count may lag behind a recent scale-up.
		lowered: firstTry || loweredBelow(e, owner, e.Siblings.Active, wanted),
	}
}

func (s set) surplus() bool { return s.present > s.wanted }

// setRemoved explains a delete by the ReplicaSet or replication controller.
func setRemoved(e Evidence) finding {
	f := setShrank(e)
	if f.reason != notice.ReasonUpdate && !setOf(e).lowered {
		// It adopted a pod, or made one twice because the answer to its create was lost.
		return found(notice.ReasonUnknown, fmt.Sprintf("%s removed the pod as one too many, but nothing shows that it was scaled down", e.Owners[0]))
	}
	return f
}

// setShrank finds why the set wants fewer pods than it has.
func setShrank(e Evidence) finding {
	s, owner := setOf(e), e.Owners[0]
	if !s.surplus() {
		return found(notice.ReasonUnknown, fmt.Sprintf("%s removed the pod, but has been scaled up again since", owner))
	}
	if len(e.Owners) == 1 {
		return found(notice.ReasonScaleDown, fmt.Sprintf("%s was scaled down to %s", owner, count(s.wanted, "replica")))
	}
	replicaSet, isReplicaSet := live[*appsv1.ReplicaSet](e, 0)
	deployment, isDeployment := live[*appsv1.Deployment](e, 1)
	if !isReplicaSet || !isDeployment {
		return found(notice.ReasonUnknown, fmt.Sprintf("%s shrank under %s, which may be scaling or rolling out", owner, e.Owners[1]))
	}
	return deploymentShrank(deployment, replicaSet)
}

// deploymentShrank tells scaling from a rollout. The Deployment controller
// writes a ReplicaSet's replicas and the Deployment's desired replicas in one
// update, so they are equal unless another ReplicaSet takes a share. That holds
// for Recreate and for a paused Deployment, where revisions and templates mislead.
func deploymentShrank(deployment *appsv1.Deployment, replicaSet *appsv1.ReplicaSet) finding {
	share, total := replicas(replicaSet.Spec.Replicas), replicas(deployment.Spec.Replicas)
	desired, err := strconv.ParseInt(replicaSet.Annotations[annotationDesiredReplicas], 10, 32)
	scaledDown := found(notice.ReasonScaleDown, fmt.Sprintf("Deployment %s was scaled down to %s", deployment.Name, count(total, "replica")))
	unclear := func(why string) finding {
		return found(notice.ReasonUnknown, fmt.Sprintf("ReplicaSet %s shrank to %s, but Deployment %s %s", replicaSet.Name, count(share, "replica"), deployment.Name, why))
	}
	current := hasTemplateOf(replicaSet, deployment)
	switch {
	case err != nil:
		return unclear("has not said how many it wants")
	case share == int32(desired) && total > share:
		return unclear("has been scaled up again since")
	case share == int32(desired):
		return scaledDown
	case current && sharesWithOlder(deployment, replicaSet) && total <= int32(desired):
		return scaledDown // A rollout only ever grows the newest ReplicaSet.
	case current:
		return unclear("wants " + count(total, "replica") + " of that very template")
	case deployment.Spec.Paused:
		return unclear("was paused in the middle of a rollout")
	case deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return found(notice.ReasonUpdate, fmt.Sprintf("Deployment %s is recreating its pods and has emptied ReplicaSet %s", deployment.Name, replicaSet.Name))
	}
	return found(notice.ReasonUpdate, fmt.Sprintf("Deployment %s is rolling out, and its old ReplicaSet %s is down to %d of %d", deployment.Name, replicaSet.Name, share, desired))
}

// sharesWithOlder reports whether the ReplicaSet is the newest in a rollout that is
// under way. After a rollback, its deletes may be those of the rollout that was undone.
func sharesWithOlder(deployment *appsv1.Deployment, replicaSet *appsv1.ReplicaSet) bool {
	return replicaSet.Annotations[annotationRevisionHistory] == "" && deployment.Status.Replicas > deployment.Status.UpdatedReplicas &&
		deployment.Annotations[annotationRevision] == replicaSet.Annotations[annotationRevision]
}

func hasTemplateOf(replicaSet *appsv1.ReplicaSet, deployment *appsv1.Deployment) bool {
	a, b := replicaSet.Spec.Template.DeepCopy(), deployment.Spec.Template.DeepCopy()
	delete(a.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	delete(b.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	return equality.Semantic.DeepEqual(a, b)
}

func setIntention(e Evidence, reason notice.Reason) notice.Intention {
	_, underDeployment := live[*appsv1.Deployment](e, 1)
	s := setOf(e)
	switch {
	case reason == notice.ReasonScaleDown || scaledToZero(e).ok():
		return notice.IntentionNoRestart
	case reason == notice.ReasonUnknown:
		return notice.IntentionUnknown // It may have been a scale-down.
	case len(e.Owners) > 1 && !underDeployment && (s.surplus() || s.wanted == 0):
		return notice.IntentionUnknown
	}
	return notice.IntentionRestartElsewhere
}

func count(n int32, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
