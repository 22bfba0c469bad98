package decide

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is what a teardown needs to know about one of its target's pods.
type Pod struct {
	Name, Node          string
	Terminating, Exited bool
	Grace               time.Duration
	// forced is set for a pod that has left the API, and whose grace period has yet to pass.
	forced bool
}

// MayRun reports whether the pod has a node, and that node has not reported its exit.
func (p Pod) MayRun() bool { return p.Node != "" && !p.Exited }

func (p Pod) String() string {
	if p.Name == "" {
		return "a pod on node " + p.Node
	}
	return "pod " + p.Name
}

// Snapshot is a target's pods at one moment, with those that have gone since its history was last stored.
type Snapshot struct {
	// Pods are those that exist, in the order of their names.
	Pods []Pod
	// Forced are those that have gone without having exited.
	Forced []Pod
	// Nodes are the nodes of the pods that exist and of those that have gone.
	Nodes []string
	// Opaque is set if some pod's owners cannot be read far enough to tell whether it is the target's.
	Opaque bool
	// Gone identifies every watched pod that has gone, whether or not it was the target's.
	Gone []types.UID
}

// NeedsDelete reports whether there are pods that nothing is removing, given that the target is not being
// deleted in the foreground. Where the pods cannot be seen, only a delete of ours that was accepted will do.
func (s Snapshot) NeedsDelete(deleteAccepted bool) bool {
	return slices.ContainsFunc(s.Pods, func(p Pod) bool { return !p.Terminating }) || (s.Opaque && !deleteAccepted)
}

// VanishedPod was force deleted, and may still be running. It is stored in the target's history.
type VanishedPod struct {
	// Name is empty if the pod went while no controller was watching.
	Name string `json:"name,omitempty"`
	// Until is the end of its grace period, counted from when we noticed that it had gone.
	Until metav1.Time `json:"until"`
}
