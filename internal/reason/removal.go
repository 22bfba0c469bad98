package reason

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"postlude.dev/postlude/notice"
)

// ForEviction decides why a pod ends if the eviction that is being admitted goes through.
func ForEviction(e Evidence, user string) Verdict {
	if verdict := WhyUnwanted(e); verdict != nil {
		return *verdict
	}
	e.Owners = attached(e.Owners)
	return e.verdict(found(notice.ReasonEviction, "The pod was evicted through the Eviction API"+by(user)), "")
}

// WhyUnwanted returns the verdict for a pod that is [Unwanted], even one that has finished by itself, and otherwise nil.
func WhyUnwanted(e Evidence) *Verdict {
	e.Owners = attached(e.Owners)
	if f := unwanted(e); f.ok() {
		return new(e.verdict(f, e.Deleter))
	}
	return nil
}

// RolledBack says why a StatefulSet or a DaemonSet no longer wants the pod replaced, or returns "".
// newest is the hash of a DaemonSet's newest revision, which its status does not show.
func RolledBack(e Evidence, newest string) string {
	hash := e.Pod.Labels[appsv1.ControllerRevisionHashLabelKey]
	var wanted bool
	switch set := e.direct().(type) {
	case *appsv1.StatefulSet:
		place, ordinal := placeOf(e.Pod, set)
		strategy := set.Spec.UpdateStrategy
		spared := strategy.RollingUpdate != nil && strategy.RollingUpdate.Partition != nil && ordinal-startOf(set) < *strategy.RollingUpdate.Partition
		wanted = place == inRange && set.Status.ObservedGeneration == set.Generation &&
			(hash == set.Status.UpdateRevision || spared || strategy.Type == appsv1.OnDeleteStatefulSetStrategyType)
	case *appsv1.DaemonSet:
		wanted = !nodeMismatch(e).ok() && set.Status.ObservedGeneration == set.Generation &&
			(hash == newest || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType)
	}
	if !wanted {
		return ""
	}
	return fmt.Sprintf("%s wants the pod as it is", e.Owners[0])
}
