package reason

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/internal/kube"
)

// Evidence is all that is known about one pod at one moment.
type Evidence struct {
	Pod *corev1.Pod
	Now time.Time
	// Deleter is the user whose DELETE is being admitted. It is empty at any other moment.
	Deleter string
	// Container is the container whose preStop hook is asking, if one is.
	Container string

	NamespaceDeleted bool
	// Node is nil for a pod that has none, and where it is gone.
	Node *corev1.Node
	// Owners is the chain above the pod, nearest first.
	Owners []Owner
	// CreatedBare is set if the pod is known to have been created with no owner.
	CreatedBare bool
	Siblings    Siblings
	// AwaitsJobCount is set if the Job's tracking finalizer was still on the pod
	// after the Job was read, so that the Job's count of failures cannot include it.
	AwaitsJobCount bool
	// Events are about this pod. They are needed only while it is not [kube.Ending].
	Events []corev1.Event
}

// Siblings describes the pods of one controller that have not begun to end.
type Siblings struct {
	// Active counts them, the pod in question included.
	Active int32
	// LastJoined is when the controller last created or adopted one of them.
	LastJoined time.Time
}

// attached cuts the chain below an owner that is letting its dependents go.
func attached(owners []Owner) []Owner {
	if i := slices.IndexFunc(owners, func(o Owner) bool { return o.State == Orphaning }); i >= 0 {
		return owners[:i]
	}
	return owners
}

func (e Evidence) top() Owner { return e.Owners[len(e.Owners)-1] }

// live returns the owner at a depth if it is alive and has the type T.
func live[T metav1.Object](e Evidence, depth int) (object T, ok bool) {
	if depth < len(e.Owners) && e.Owners[depth].State == Live {
		object, ok = e.Owners[depth].Object.(T)
	}
	return object, ok
}

// direct returns the pod's own controller if it is alive, or else nil.
func (e Evidence) direct() metav1.Object {
	object, _ := live[metav1.Object](e, 0)
	return object
}

func (e Evidence) nodeGone() bool { return e.Pod.Spec.NodeName != "" && e.Node == nil }

func disruption(pod *corev1.Pod) corev1.PodCondition {
	return kube.Condition(pod, corev1.DisruptionTarget)
}

// firstGeneration is that of an object whose spec has never changed.
const firstGeneration = 1

func replicas(count *int32) int32 { return ptr.Deref(count, 1) }
