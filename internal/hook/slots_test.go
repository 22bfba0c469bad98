package hook

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestSlotsAreSharedFairlyBetweenNamespaces(t *testing.T) {
	s := newSlots(4)
	var granted []string
	run := func(name string) runKey { return runKey{subject: types.UID(name)} }
	for _, namespace := range []string{"a", "b", "c"} {
		for i := range 4 {
			name := fmt.Sprint(namespace, i)
			grant := func() { granted = append(granted, name) }
			if s.request(namespace, run(name), actionKey{}, grant, time.Time{}) {
				grant()
			}
		}
	}
	s.release(run("b1"), actionKey{}) // It leaves the queue, and frees nothing.
	s.release(run("a0"), actionKey{}) // The last slot stays free for a newcomer.
	s.release(run("a1"), actionKey{})
	s.release(run("b0"), actionKey{})
	if want := []string{"a0", "a1", "b0", "c0", "a2", "b2"}; !slices.Equal(granted, want) {
		t.Errorf("slots went to %v, want %v", granted, want)
	}
}

func TestQueueingDoesNotCountAndSurvivesARestart(t *testing.T) {
	w := newWorld(t, "[{name: h, timeout: 1m, job: {placement: EachNode, "+anyTemplate+"}}]", node("a"), node("b"))
	w.run.Nodes = []string{"a", "b"}
	for range 2 {
		w.restart()
		w.runner.slots = newSlots(2)
		if w.reconcile(); len(w.created) != 1 {
			t.Fatalf("%v run at once", w.created)
		}
	}
	w.pass(50 * time.Second)
	w.exit(0)
	w.reconcile()
	second := w.stored().Status.Actions[1]
	if second.Result != v1alpha1.ResultRunning || second.Deadline.Sub(w.clock.Now()).Round(time.Second) != time.Minute {
		t.Errorf("the second node has %+v", second)
	}
}

func TestANodeWhoseGateOpensDoesNotStrandAnothersSlot(t *testing.T) {
	w := eachNodeWorld(t, "")
	w.runner.slots = newSlots(2)
	w.run.Gate = func(node string) Gate {
		if node < "c" {
			return Gate{Why: "its pod is there", Until: w.clock.Now().Add(time.Minute)}
		}
		return Gate{}
	}
	w.reconcile()
	w.expectNodes("c:Running d:Pending")
	w.run.Gate = nil
	w.exit(0)
	w.reconcile()
	w.expectNodes("a:Pending c:Succeeded d:Running")
}
