package reason

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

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

// outdated says why the owner's present state cannot explain a delete that was
// not seen, or returns "". Three replicas scaled to none and then to one look
// just like three scaled to one.
func outdated(e Evidence, f finding) string {
	fromSpec := f.reason == notice.ReasonScaleDown || f.reason == notice.ReasonScaleToZero || f.reason == notice.ReasonNodeMismatch
	// An eviction passes no webhook, so it is only ever seen a moment later.
	justDisrupted := e.Now.Sub(disruption(e.Pod).LastTransitionTime.Time) <= disruptionFreshness
	if !fromSpec || e.Deleter != "" || e.Pod.DeletionTimestamp == nil || justDisrupted {
		return ""
	}
	owner, found := presentOwner(e, f.reason)
	if !found {
		return ""
	}
	if deleted, _ := DeletedAt(e.Pod); specWrittenAt(owner.Object).After(deleted) {
		return fmt.Sprintf("The delete was not seen, and %s has changed since", owner)
	}
	if set, ok := owner.Object.(*appsv1.StatefulSet); ok && set.Generation > WantedAtGeneration(e.Pod)+1 {
		return fmt.Sprintf("The delete was not seen, and %s has changed more than once since it was last seen to want the pod", owner)
	}
	return ""
}

// WantedAtGeneration returns the latest generation of the pod's StatefulSet that is known to have wanted the pod.
func WantedAtGeneration(pod metav1.Object) int64 {
	generation, err := strconv.ParseInt(pod.GetAnnotations()[v1alpha1.AnnotationOwnerGeneration], 10, 64)
	if err != nil {
		return firstGeneration
	}
	return generation
}

// specWrittenAt returns when a manager of the object's spec last wrote to it, in
// whole seconds. A write to the scale subresource leaves no time.
func specWrittenAt(object metav1.Object) (latest time.Time) {
	for _, entry := range object.GetManagedFields() {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`)) && entry.Time.After(latest) {
			latest = entry.Time.Time
		}
	}
	return latest
}

// loweredBelow reports whether a change of the controller's spec accounts for its having more pods than it wants.
// A pod that it adopted or created twice has joined it since the last change.
func loweredBelow(e Evidence, controller metav1.Object, present, wanted int32) bool {
	return controller.GetGeneration() > firstGeneration && present > wanted && specWrittenAt(controller).After(e.Siblings.LastJoined)
}
