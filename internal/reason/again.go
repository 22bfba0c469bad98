package reason

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// RestsOnAbsence reports whether the reason rests on a missing owner or a node
// mismatch. A forced replace or a reinstall gives those for a moment.
func RestsOnAbsence(reason notice.Reason) bool {
	return reason == notice.ReasonOwnerDeletion || reason == notice.ReasonNodeMismatch
}

// Revocable reports whether a notice says that the pod's place is not wanted, in a way that can be taken back.
func Revocable(sent notice.Notice, owners []v1alpha1.Owner) bool {
	// Other owners' pods have no place that a successor could take: the next one is one more beside those that stayed.
	isMember := len(owners) > 0 && owners[0].Kind == "StatefulSet"
	return plan.MayBecomeUpdate(sent) && (sent.Reason != notice.ReasonScaleDown || isMember)
}

// WantedAgain checks a [Revocable] notice against the owners as they are now. If
// it no longer holds, it returns the Update that takes its place, and otherwise nil.
func WantedAgain(e Evidence, sent notice.Notice) *Verdict {
	owner, found := presentOwner(e, sent.Reason)
	if !found || e.NamespaceDeleted {
		return nil
	}
	next := underReplacement(e, owner.Object, notice.ReasonUpdate)
	wanted, why := next != notice.IntentionNoRestart, "wants the pod's place again"
	switch set, isSet := owner.Object.(*appsv1.StatefulSet); sent.Reason {
	case notice.ReasonOwnerDeletion:
		wanted, why = true, "was deleted and replaced by one of the same name"
	case notice.ReasonNodeMismatch:
		wanted, why = wanted && e.Node != nil, "selects node "+e.Pod.Spec.NodeName+" again"
	case notice.ReasonScaleToZero:
		wanted, why = wanted || (isSet && replicas(set.Spec.Replicas) > 0), "has been scaled up again"
	}
	if !wanted {
		return nil
	}
	return &Verdict{Reason: notice.ReasonUpdate, Intention: next, Message: sent.Message, PodEnds: true,
		Evidence: fmt.Sprintf("%s %s; at first the reason was %s", owner, why, sent.Reason)}
}

// presentOwner returns the owner that decides whether the pod has a successor. It
// goes by name, and so also finds one that has adopted the pod's orphaned siblings.
func presentOwner(e Evidence, reason notice.Reason) (Owner, bool) {
	exists := func(o Owner) bool {
		return o.Object != nil && o.State != Deleting && o.Object.GetDeletionTimestamp() == nil
	}
	if reason == notice.ReasonOwnerDeletion {
		for _, owner := range slices.Backward(e.Owners) {
			if exists(owner) && owner.State != Live {
				return owner, true
			}
		}
		return Owner{}, false
	}
	depth := 0
	if len(e.Owners) > 1 && e.Owners[1].Kind == "Deployment" {
		depth = 1
	}
	if depth >= len(e.Owners) || !exists(e.Owners[depth]) {
		return Owner{}, false
	}
	return e.Owners[depth], true
}

// WantsOrdinal reports whether the StatefulSet wants a pod of this one's name.
func WantsOrdinal(set *appsv1.StatefulSet, pod metav1.Object) bool {
	place, _ := placeOf(pod, set)
	return place == inRange
}
