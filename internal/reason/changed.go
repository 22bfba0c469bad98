package reason

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
)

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
