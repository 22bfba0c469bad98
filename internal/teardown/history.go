package teardown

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
)

// history is what a teardown must know of its target's past, and could not read again after a restart.
type history struct {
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
	Vanished map[string]vanishedPod `json:"vanished,omitempty"`

	// Marked says that the target had its marker, so that a missing one was collected.
	Marked bool `json:"marked,omitempty"`
	// Finished lists the policies whose teardown is over. Their records may expire while another policy holds the target.
	Finished []types.UID `json:"finished,omitempty"`
}

// vanishedPod was force deleted, and may run on.
type vanishedPod struct {
	// Name is empty if it went while nobody watched.
	Name string `json:"name,omitempty"`
	// Until is the end of its grace period, counted from when it was missed.
	Until metav1.Time `json:"until"`
}

// observation is a look at a target's pods and their nodes.
type observation struct {
	sight
	// node returns nil for one that was deleted.
	node func(name string) *corev1.Node
	// targetDeleted is zero for a living target.
	targetDeleted time.Time
	// begun says that a record counts on the nodes, so that none may be dropped.
	begun bool
	now   time.Time
}

// with returns the history after an observation.
func (h history) with(o observation) history {
	next := h
	next.Vanished, next.Nodes = h.vanishedAfter(o), h.nodesAfter(o)
	next.Occupied, next.Grace = nil, 0
	occupied := sets.New[string]()
	for _, p := range o.pods {
		if p.mayRun() {
			occupied.Insert(p.node)
			next.Grace = max(next.Grace, p.grace)
		}
	}
	for i, node := range next.Nodes {
		if occupied.Has(node) {
			next.Occupied = append(next.Occupied, i)
		}
	}
	return next
}

func (h history) nodesAfter(o observation) []string {
	deleted := func(name string) bool { return o.node(name) == nil }
	nodes := slices.Clone(h.Nodes)
	if !o.begun {
		nodes = slices.DeleteFunc(nodes, deleted)
	}
	return append(nodes, slices.DeleteFunc(sets.List(sets.New(o.nodes...).Delete(h.Nodes...)), deleted)...)
}

func (h history) vanishedAfter(o observation) map[string]vanishedPod {
	cutOff := func(name string) bool {
		node := o.node(name)
		return node != nil && kube.OutOfReach(node)
	}
	vanished := map[string]vanishedPod{}
	maps.Copy(vanished, h.Vanished)
	add := func(p pod) {
		if until := o.now.Add(max(p.grace, minimumStop)); until.After(vanished[p.node].Until.Time) {
			vanished[p.node] = vanishedPod{Name: p.name, Until: metav1.NewTime(until)}
		}
	}
	for _, p := range o.forced {
		add(p)
	}
	// A pod that went while nobody watched was removed by its kubelet, unless that cannot be reached.
	accountedFor := sets.New(o.nodes...)
	for _, i := range h.Occupied {
		if node := h.Nodes[i]; !accountedFor.Has(node) && cutOff(node) {
			add(pod{node: node, grace: h.Grace})
		}
	}
	// One whose time was up before the teardown began has been killed, if its kubelet has heard of it.
	maps.DeleteFunc(vanished, func(node string, p vanishedPod) bool {
		return p.Until.Time.Before(cmp.Or(o.targetDeleted, o.now)) && !cutOff(node)
	})
	return vanished
}

// minimumStop is how long the kubelet gives a pod that has no grace period.
const minimumStop = 3 * time.Second
