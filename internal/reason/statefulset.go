package reason

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/notice"
)

// place is where a pod's ordinal lies against the range that its StatefulSet wants.
type place int

const (
	noOrdinal place = iota
	belowStart
	inRange
	beyondReplicas
)

func placeOf(pod metav1.Object, set *appsv1.StatefulSet) (place, int32) {
	suffix, named := strings.CutPrefix(pod.GetName(), set.Name+"-")
	parsed, err := strconv.ParseInt(suffix, 10, 32)
	ordinal, start := int32(parsed), startOf(set)
	switch {
	case !named || err != nil:
		return noOrdinal, 0
	case ordinal < start:
		return belowStart, ordinal
	case ordinal-start >= replicas(set.Spec.Replicas):
		return beyondReplicas, ordinal
	}
	return inRange, ordinal
}

func startOf(set *appsv1.StatefulSet) int32 {
	return ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
}

func ordinalOutOfRange(e Evidence) finding {
	set, ok := live[*appsv1.StatefulSet](e, 0)
	if !ok {
		return finding{}
	}
	place, ordinal := placeOf(e.Pod, set)
	if place != beyondReplicas {
		return finding{}
	}
	from := ""
	if start := startOf(set); start > 0 {
		from = fmt.Sprintf(" from ordinal %d", start)
	}
	return found(notice.ReasonScaleDown, fmt.Sprintf("StatefulSet %s has %s%s and this pod is ordinal %d",
		set.Name, count(replicas(set.Spec.Replicas), "replica"), from, ordinal))
}

func statefulSetRemoved(e Evidence, set *appsv1.StatefulSet) finding {
	place, ordinal := placeOf(e.Pod, set)
	// The status is written after the delete, so it counts only once it has caught up with the spec.
	upToDate := set.Status.ObservedGeneration == set.Generation &&
		set.Status.UpdateRevision == e.Pod.Labels[appsv1.ControllerRevisionHashLabelKey]
	switch {
	case place == belowStart:
		// Raising start is how members migrate to another StatefulSet. They are not leaving.
		return found(notice.ReasonUnknown, fmt.Sprintf("StatefulSet %s starts at ordinal %d and this pod is ordinal %d, so it may be moving", set.Name, startOf(set), ordinal))
	case place == noOrdinal || upToDate:
		return found(notice.ReasonUnknown, fmt.Sprintf("StatefulSet %s removed the pod, but now wants it as it is", set.Name))
	}
	return found(notice.ReasonUpdate, fmt.Sprintf("StatefulSet %s is replacing ordinal %d with a new revision", set.Name, ordinal))
}

func statefulSetIntention(e Evidence, set *appsv1.StatefulSet, reason notice.Reason) notice.Intention {
	place, _ := placeOf(e.Pod, set)
	switch {
	case place == noOrdinal || place == belowStart:
		return notice.IntentionUnknown
	case place == beyondReplicas:
		return notice.IntentionNoRestart
	case pushedOffNode(e, reason):
		return notice.IntentionRestartElsewhere
	}
	return notice.IntentionRestartInPlace
}

// ScaledAway reports whether the StatefulSet has replicas, and too few to include the pod.
func ScaledAway(set *appsv1.StatefulSet, pod metav1.Object) bool {
	place, _ := placeOf(pod, set)
	return place == beyondReplicas && replicas(set.Spec.Replicas) > 0
}
