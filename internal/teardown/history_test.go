package teardown

import (
	"bytes"
	"compress/gzip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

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

// restarted returns the history as the next leader reads it.
func restarted(t *testing.T, h history) history {
	t.Helper()
	data, err := h.encode()
	if err == nil {
		h, err = decodeHistory(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestAPodThatLeavesTheAPIWithoutAnExit(t *testing.T) {
	const grace = 30 * time.Second
	// The pod goes at noon. The other times count from then.
	for name, c := range map[string]struct {
		node            string
		seen            bool
		deleted, at     time.Duration
		over, confirmed bool
	}{
		"counts as running for its grace period":         {"dead", true, -time.Second, grace - time.Second, false, false},
		"and is never confirmed":                         {"dead", true, -time.Second, grace, true, false},
		"on a working node too":                          {"up", true, -time.Second, grace, true, false},
		"and on a deleted one":                           {"deleted", true, -time.Second, grace, true, false},
		"forced before the delete, it is waited for":     {"dead", true, 10 * time.Second, 20 * time.Second, false, false},
		"forced long before, it may still run":           {"dead", true, time.Hour, time.Hour, true, false},
		"unless its kubelet has heard of it":             {"up", true, time.Hour, time.Hour, true, true},
		"unseen, no kubelet removed it from a dead node": {"dead", false, -time.Second, grace - time.Second, false, false},
		"unseen, a working kubelet did":                  {"up", false, -time.Second, time.Second, true, true},
	} {
		deleted := noon.Add(c.deleted)
		observe := func(h history, seen sight, now time.Time) history {
			o := observation{sight: seen, node: testNode, now: now}
			if !now.Before(deleted) {
				o.targetDeleted = deleted
			}
			return restarted(t, h.with(o))
		}
		p := []pod{{name: "p", node: c.node, grace: grace}}
		h := observe(history{Version: historyVersion}, sight{pods: p, nodes: []string{c.node}}, noon.Add(-time.Minute))
		var going sight
		if c.seen {
			going = sight{forced: p, nodes: []string{c.node}}
		}
		now := noon.Add(c.at)
		h = observe(observe(h, going, noon), sight{}, now)
		left := awaitPods(sight{}, h.Vanished, false, deleted, deleted.Add(5*time.Minute), now)
		if left.over != c.over || left.confirmed() != c.confirmed || (left.gate(c.node).Why == "") != c.over {
			t.Errorf("%s: over is %t, confirmed is %t, and the gate says %q", name, left.over, left.confirmed(), left.gate(c.node).Why)
		}
	}
}

func TestNodesKeepTheirOrderOnceATeardownHasBegun(t *testing.T) {
	h := history{Nodes: []string{"z", "deleted", "b"}}
	for begun, want := range map[bool][]string{true: {"z", "deleted", "b", "a"}, false: {"z", "b", "a"}} {
		if got := h.with(observation{sight: sight{nodes: []string{"b", "a"}}, node: testNode, begun: begun}).Nodes; !slices.Equal(got, want) {
			t.Errorf("begun is %t: got %v, want %v", begun, got, want)
		}
	}
}

func TestAHistoryWithOnlyNodesOpens(t *testing.T) {
	var stored bytes.Buffer
	zipped := gzip.NewWriter(&stored)
	if _, err := zipped.Write([]byte(`{"v":1,"kind":"DaemonSet.apps","namespace":"net","name":"cni","uid":"u","nodes":["b","a"]}`)); err != nil || zipped.Close() != nil {
		t.Fatal("the history cannot be compressed", err)
	}
	h, err := decodeHistory(stored.Bytes())
	if err != nil || h.ref().String() != "DaemonSet.apps net/cni" || !slices.Equal(h.Nodes, []string{"b", "a"}) {
		t.Errorf("got %+v, %v", h, err)
	}
	if stateOfMarker(nil, h.UID, h.Marked) != noMarker {
		t.Error("a marker that was never made counts as collected")
	}
}
