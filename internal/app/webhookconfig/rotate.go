package webhookconfig

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/kube"
)

const (
	// AnnotationRotate on a webhook configuration asks for new paths. It is removed once they are written.
	AnnotationRotate = "postlude.dev/rotate"
	// labelSignedPaths is on each of the controller's pods that can answer a signed path.
	labelSignedPaths = "postlude.dev/signed-paths"

	lifetime = 24 * time.Hour
	// lifetimeAfterFailure is not shorter because the API server keeps a client for each path that it has called.
	lifetimeAfterFailure = 10 * time.Minute
	// endpointsDelay is how long the API server may take to reach a replica that has become ready.
	endpointsDelay = 5 * time.Second
)

// situation is what decides a configuration's next rotation.
type situation struct {
	called   []path
	replicas []corev1.Pod
	// requested is true if the configuration has [AnnotationRotate].
	requested bool
	// failed is the latest serial of which a call was seen to fail.
	failed serial
	now    time.Time
}

// published returns the rotation that the configuration has.
func (s situation) published() rotation {
	var latest rotation
	for _, p := range s.called {
		if p.current > latest.current {
			latest = p.rotation
		}
	}
	return latest
}

// next returns the rotation that the configuration should have.
func (s situation) next() rotation {
	if slices.ContainsFunc(s.replicas, s.needsUnsignedPaths) {
		return rotation{}
	}
	fresh := serial(s.now.Unix())
	if len(s.called) == 0 {
		return rotation{current: fresh, previous: fresh}
	}
	have := s.published()
	if have.current == unsigned || s.isDue(have.current) {
		return rotation{current: fresh, previous: have.current}
	}
	return have
}

// needsUnsignedPaths is true of a replica that may be called, now or once it has started, and would answer a signed path with 404.
func (s situation) needsUnsignedPaths(replica corev1.Pod) bool {
	// A pod on a lost node never goes, but it has left the Service.
	overdue := replica.DeletionTimestamp != nil && s.now.After(replica.DeletionTimestamp.Time)
	return replica.Labels[labelSignedPaths] != "true" && !kube.Finished(&replica) && !overdue
}

// isDue reports whether paths should be replaced. The API server prints the path of a call that fails, so an outage discloses them.
func (s situation) isDue(current serial) bool {
	age := s.now.Sub(current.time())
	if age < overlap { // The paths before these are still needed.
		return false
	}
	if s.requested || age >= lifetime || s.failed == current && age >= lifetimeAfterFailure {
		return true
	}
	return slices.ContainsFunc(s.replicas, func(replica corev1.Pod) bool {
		reached := kube.Condition(&replica, corev1.PodReady).LastTransitionTime.Add(endpointsDelay)
		return current.time().Before(reached) && s.now.After(reached)
	})
}
