package history

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/teardown/decide"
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

// restarted returns the history as the next leader reads it.
func restarted(t *testing.T, h History) History {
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
		observe := func(h History, seen decide.Snapshot, now time.Time) History {
			o := Observation{Snapshot: seen, Node: testNode, Now: now}
			if !now.Before(deleted) {
				o.TargetDeleted = deleted
			}
			return restarted(t, h.With(o))
		}
		p := []decide.Pod{{Name: "p", Node: c.node, Grace: grace}}
		h := observe(History{Version: version}, decide.Snapshot{Pods: p, Nodes: []string{c.node}}, noon.Add(-time.Minute))
		var going decide.Snapshot
		if c.seen {
			going = decide.Snapshot{Forced: p, Nodes: []string{c.node}}
		}
		now := noon.Add(c.at)
		h = observe(observe(h, going, noon), decide.Snapshot{}, now)
		left := decide.AwaitPods(decide.PodsWait{Vanished: h.Vanished, CascadedAt: deleted, Deadline: deleted.Add(5 * time.Minute), Now: now})
		why, _ := left.Gate(c.node)
		if left.Over != c.over || left.Confirmed() != c.confirmed || (why == "") != c.over {
			t.Errorf("%s: over is %t, confirmed is %t, and the gate says %q", name, left.Over, left.Confirmed(), why)
		}
	}
}

func TestNodesKeepTheirOrderOnceATeardownHasBegun(t *testing.T) {
	h := History{Nodes: []string{"z", "deleted", "b"}}
	for begun, want := range map[bool][]string{true: {"z", "deleted", "b", "a"}, false: {"z", "b", "a"}} {
		if got := h.With(Observation{Snapshot: decide.Snapshot{Nodes: []string{"b", "a"}}, Node: testNode, Begun: begun}).Nodes; !slices.Equal(got, want) {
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
	if h.Marked {
		t.Error("a marker that was never made counts as collected")
	}
}

func TestAHistoryFitsAtFiveThousandNodes(t *testing.T) {
	list := History{Version: version}
	for i := range 5000 {
		var name string
		for len(name) < 253 {
			name += fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i, name)))
		}
		list.Nodes, list.Occupied = append(list.Nodes, name[:253]), append(list.Occupied, i)
	}
	data, err := list.encode()
	if err != nil || len(data) > 1<<20 {
		t.Fatalf("got %d bytes, %v", len(data), err)
	}
	if back, err := decodeHistory(data); err != nil || !slices.Equal(back.Nodes, list.Nodes) {
		t.Errorf("it does not read back: %v", err)
	}
}
