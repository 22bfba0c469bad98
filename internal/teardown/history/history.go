// Package history remembers the nodes on which a target's pods have run, and whatever else
// a teardown must know about its target's past and could not read again after a restart.
package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/teardown/decide"
)

// History is the stored past of one target.
type History struct {
	Version   int       `json:"v"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`

	// Nodes are those that its pods have run on, in the order in which they were first seen.
	Nodes []string `json:"nodes"`
	// Occupied holds the positions in Nodes of those that had a pod which had not exited, and Grace the longest grace period of such pods.
	Occupied []int         `json:"occupied,omitempty"`
	Grace    time.Duration `json:"grace,omitempty"`
	// Vanished holds, by node, the pod that last left the API without its exit being seen.
	Vanished map[string]decide.VanishedPod `json:"vanished,omitempty"`

	// Marked says that the target had its marker, so that a missing one was collected.
	Marked bool `json:"marked,omitempty"`
	// SelectedBy lists the policies whose teardown has begun, and so no longer depends on the target's labels.
	SelectedBy []types.UID `json:"selectedBy,omitempty"`
	// Finished lists the policies whose teardown is over. Their records may expire while the target waits for another policy.
	Finished []types.UID `json:"finished,omitempty"`
}

// Observation is the present state of a target's pods and their nodes.
type Observation struct {
	decide.Snapshot
	// Node returns nil for a node that was deleted.
	Node func(name string) *corev1.Node
	// TargetDeleted is zero for a target that is not deleted.
	TargetDeleted time.Time
	// Begun says that a record refers to the nodes by position, so none may be dropped.
	Begun bool
	Now   time.Time
}

// With returns the history after an observation.
func (h History) With(o Observation) History {
	next := h
	next.Vanished, next.Nodes = h.vanishedAfter(o), h.nodesAfter(o)
	next.Occupied, next.Grace = nil, 0
	occupied := sets.New[string]()
	for _, p := range o.Pods {
		if p.MayRun() {
			occupied.Insert(p.Node)
			next.Grace = max(next.Grace, p.Grace)
		}
	}
	for i, node := range next.Nodes {
		if occupied.Has(node) {
			next.Occupied = append(next.Occupied, i)
		}
	}
	return next
}

func (h History) nodesAfter(o Observation) []string {
	deleted := func(name string) bool { return o.Node(name) == nil }
	nodes := slices.Clone(h.Nodes)
	if !o.Begun {
		nodes = slices.DeleteFunc(nodes, deleted)
	}
	return append(nodes, slices.DeleteFunc(sets.List(sets.New(o.Nodes...).Delete(h.Nodes...)), deleted)...)
}

func (h History) vanishedAfter(o Observation) map[string]decide.VanishedPod {
	silent := func(name string) bool {
		node := o.Node(name)
		return node != nil && kube.StateOfNode(node) != kube.NodeReporting
	}
	vanished := map[string]decide.VanishedPod{}
	maps.Copy(vanished, h.Vanished)
	add := func(p decide.Pod) {
		if until := o.Now.Add(max(p.Grace, minimumStop)); until.After(vanished[p.Node].Until.Time) {
			vanished[p.Node] = decide.VanishedPod{Name: p.Name, Until: metav1.NewTime(until)}
		}
	}
	for _, p := range o.Forced {
		add(p)
	}
	// A pod that went while no controller was watching was removed by its kubelet, unless that cannot be reached.
	accountedFor := sets.New(o.Nodes...)
	for _, i := range h.Occupied {
		if node := h.Nodes[i]; !accountedFor.Has(node) && silent(node) {
			add(decide.Pod{Node: node, Grace: h.Grace})
		}
	}
	// A pod whose grace period ended before the teardown began has been killed, unless its kubelet cannot be reached.
	maps.DeleteFunc(vanished, func(node string, p decide.VanishedPod) bool {
		return p.Until.Time.Before(cmp.Or(o.TargetDeleted, o.Now)) && !silent(node)
	})
	return vanished
}

// minimumStop is how long the kubelet gives a pod that has no grace period.
const minimumStop = 3 * time.Second
