package prepare

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
)

// OfTemplate supposes a running pod of a workload. The evidence is that of its template, with the workload as the first owner.
func OfTemplate(e reason.Evidence) Situation {
	s := Situation{Evidence: e}
	s.Pod, s.Node = &corev1.Pod{ObjectMeta: e.Pod.ObjectMeta, Spec: e.Pod.Spec, Status: corev1.PodStatus{Phase: corev1.PodRunning}}, &corev1.Node{}
	s.Pod.Spec.NodeName = cmp.Or(s.Pod.Spec.NodeName, "any")
	if deployment := owner[*appsv1.Deployment](s, 0); deployment != nil {
		set := reason.Owner{Owner: v1alpha1.Owner{Kind: "ReplicaSet", Name: deployment.Name}, State: reason.Live, Object: &appsv1.ReplicaSet{}}
		s.Owners = append([]reason.Owner{set}, s.Owners...)
	}
	return s
}

// Exclusive reports whether a pod's use of a claim with these modes keeps a pod on another node from mounting it.
func Exclusive(modes []corev1.PersistentVolumeAccessMode, readOnly bool) bool {
	return !slices.Contains(modes, corev1.ReadWriteMany) && (!slices.Contains(modes, corev1.ReadOnlyMany) || (len(modes) > 1 && !readOnly))
}
