package decide

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/kube"
)

// collectorTime is how long the garbage collector gets to finish with a target that has
// no pods. Waiting for all of the target's dependents could mean waiting for a kept one.
const collectorTime = 3 * time.Second

// PodsWait is all that decides how the wait for a target's pods stands.
type PodsWait struct {
	Snapshot Snapshot
	// Vanished holds the force-deleted pods by node.
	Vanished map[string]VanishedPod
	// Foreground is set while the garbage collector may still be removing the target's dependents.
	Foreground bool
	// Node returns nil for a node that was deleted.
	Node func(name string) *corev1.Node
	// Deadline is when podsTimeout runs out.
	CascadedAt, Deadline, Now time.Time
}

// PodsLeft describes the pods that a teardown still waits for.
type PodsLeft struct {
	// Over is set once there is no more to wait for, or podsTimeout has run out.
	Over      bool
	RecheckAt time.Time

	wait   PodsWait
	pods   []Pod
	byNode map[string][]Pod
	// collecting is set while pods that we cannot see may be left, or may yet be created.
	collecting bool
	timedOut   bool
}

// AwaitPods says how the wait for the pods stands.
func AwaitPods(w PodsWait) PodsLeft {
	l := PodsLeft{RecheckAt: w.Deadline, wait: w, pods: slices.Clone(w.Snapshot.Pods), byNode: map[string][]Pod{}, timedOut: !w.Now.Before(w.Deadline)}
	recheckBy := func(at time.Time) {
		if at.After(w.Now) && at.Before(l.RecheckAt) {
			l.RecheckAt = at
		}
	}
	for _, node := range slices.Sorted(maps.Keys(w.Vanished)) {
		if p := w.Vanished[node]; !kube.Stopped(kube.Stop{ForcedUntil: p.Until.Time, Now: w.Now}) {
			l.pods = append(l.pods, Pod{Name: p.Name, Node: node, forced: true})
			recheckBy(p.Until.Time)
		}
	}
	for _, p := range l.pods {
		l.byNode[p.Node] = append(l.byNode[p.Node], p)
	}
	if collected := w.CascadedAt.Add(collectorTime); w.Foreground {
		l.collecting = w.Snapshot.Opaque || w.Now.Before(collected)
		recheckBy(collected)
	}
	l.Over = l.timedOut || (len(l.pods) == 0 && !l.collecting)
	return l
}

// Confirmed reports whether every pod of the target is known to have exited.
func (l PodsLeft) Confirmed() bool {
	hidden := l.wait.Foreground && l.wait.Snapshot.Opaque
	return !hidden && len(l.wait.Vanished) == 0 && !slices.ContainsFunc(l.pods, Pod.MayRun)
}

// Gate says why a hook may not run yet on one node, or on none in particular for "", and until when it
// can wait. It returns "" if the hook may run. At the deadline the gate opens, unless a pod is known
// to be running or the hook would have to run on a node that cannot be reached. Then until is zero.
func (l PodsLeft) Gate(node string) (why string, until time.Time) {
	pods := l.pods
	if node != "" {
		pods = l.byNode[node]
	}
	switch {
	case l.timedOut:
		return l.afterDeadline(node, pods), time.Time{}
	case len(pods) > 0 && pods[0].forced:
		return fmt.Sprintf("%s was force deleted, and counts as running until its grace period has passed", pods[0]), l.wait.Deadline
	case len(pods) == 1:
		return fmt.Sprintf("%s is still there", pods[0]), l.wait.Deadline
	case len(pods) > 1:
		return fmt.Sprintf("%s and %d more are still there", pods[0], len(pods)-1), l.wait.Deadline
	case l.collecting && (node == "" || len(l.pods) == 0):
		return "the garbage collector is still removing the target's dependents", l.wait.Deadline
	}
	return "", time.Time{}
}

func (l PodsLeft) afterDeadline(node string, pods []Pod) (why string) {
	for _, p := range pods {
		switch {
		case !p.MayRun():
		case !kube.Stopped(kube.Stop{Node: kube.StateOfNode(l.wait.Node(p.Node)), GiveUpUnreachable: true}):
			return fmt.Sprintf("%s was still running when podsTimeout ran out", p)
		case node != "":
			return fmt.Sprintf("node %s cannot be reached, and %s was never seen to stop", node, p)
		}
	}
	return ""
}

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
