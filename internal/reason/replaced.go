package reason

import (
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/kube"
)

// AnnotationReplaced on a pod is its UID, once Postlude is about to delete it because its node cannot give it the agent.
const AnnotationReplaced = "postlude.dev/replaced"

// replacedByUs reports whether the pod is removed only to be given another delivery. Nobody
// decided that its work is over, so it has no reason that a guarded action could rely on.
func replacedByUs(e Evidence) bool {
	uid, marked := e.Pod.Annotations[AnnotationReplaced]
	return marked && uid == string(e.Pod.UID) && kube.Condition(e.Pod, corev1.PodReady).Type == ""
}
