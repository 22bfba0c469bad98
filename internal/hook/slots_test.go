package hook

import (
	"testing"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestQueueingDoesNotCountAndSurvivesARestart(t *testing.T) {
	w := newWorld(t, "[{name: h, timeout: 1m, job: {placement: EachNode, "+anyTemplate+"}}]", node("a"), node("b"))
	w.run.Nodes = []string{"a", "b"}
	for range 2 {
		w.maxJobs = 2
		w.restart()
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
	w.maxJobs = 2
	w.restart()
	w.run.Gate = func(_, node string) Gate {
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
