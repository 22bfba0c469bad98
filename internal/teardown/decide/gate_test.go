package decide

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// testNode knows a node "dead" that cannot be reached, and none named "deleted".
func testNode(name string) *corev1.Node {
	switch name {
	case "deleted":
		return nil
	case "dead":
		return &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}}}
	}
	return &corev1.Node{}
}

func TestGate(t *testing.T) {
	on := func(node string) Snapshot { return Snapshot{Pods: []Pod{{Name: "p", Node: node}}} }
	const early, collected, late = time.Second, 10 * time.Second, time.Minute
	for name, c := range map[string]struct {
		seen      Snapshot
		at        time.Duration
		node, why string
	}{
		"a node waits for its own pod":                 {on("up"), early, "up", "pod p is still there"},
		"a node does not wait for another's":           {on("up"), early, "other", ""},
		"a hook for no node waits for all":             {on("up"), collected, "", "pod p is still there"},
		"the garbage collector gets a moment":          {Snapshot{}, early, "", "garbage collector"},
		"but a kept dependent is not waited for":       {Snapshot{}, collected, "", ""},
		"unless pods may hide behind it":               {Snapshot{Opaque: true}, collected, "", "garbage collector"},
		"nothing runs beside a running pod":            {on("up"), late, "", "still running"},
		"a dead node is not cleaned":                   {on("dead"), late, "dead", "cannot be reached"},
		"a dead node stops no other hook":              {on("dead"), late, "", ""},
		"an exited pod with a finalizer stops no hook": {Snapshot{Pods: []Pod{{Node: "up", Exited: true}}}, late, "up", ""},
	} {
		left := AwaitPods(PodsWait{Snapshot: c.seen, Foreground: true, Node: testNode, CascadedAt: noon, Deadline: noon.Add(late), Now: noon.Add(c.at)})
		if got, _ := left.Gate(c.node); !strings.Contains(got, c.why) || (got == "") != (c.why == "") {
			t.Errorf("%s: the gate says %q, want %q", name, got, c.why)
		}
	}
}
