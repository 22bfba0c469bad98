package hook

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
)

func eachNodeWorld(t *testing.T, fields string) *world {
	w := newWorld(t, "[{name: h, retries: 0, job: {placement: EachNode, parallelism: 2, "+anyTemplate+"}, "+fields+"}]", node("a"), node("b"), node("c"), node("d"))
	w.run.Nodes = []string{"a", "b", "c", "d"}
	return w
}

func (w *world) expectNodes(want string) {
	w.t.Helper()
	var got []string
	for _, a := range w.stored().Status.Actions {
		got = append(got, a.NodeName+":"+string(a.Result))
	}
	if strings.Join(got, " ") != want {
		w.t.Fatalf("the nodes are %v, want %s", got, want)
	}
}

func TestANodeAtItsGateHoldsUpNoOther(t *testing.T) {
	w := eachNodeWorld(t, "")
	until := w.clock.Now().Add(time.Minute)
	w.run.Gate = func(_, node string) Gate {
		if node == "a" {
			return Gate{Why: "its pod is there", Until: until}
		}
		return Gate{}
	}
	w.reconcile()
	w.expectNodes("b:Running c:Running")
	w.exit(0)
	w.reconcile()
	w.expectNodes("b:Succeeded c:Succeeded d:Running")
	w.exit(0)
	if progress := w.reconcile(); progress.Done || !progress.Until.Equal(until) {
		t.Fatalf("got %+v", progress)
	}
	w.pass(time.Minute)
	if !w.reconcile().Done {
		t.Error("the hook outlasts the gate")
	}
	w.expect(v1alpha1.ResultTimedOut, 0, "not cleaned: not run: its pod is there")
}

func TestARetryRunsOnlyTheNodesThatFailed(t *testing.T) {
	w := eachNodeWorld(t, "onFailure: Hold")
	for _, code := range []int32{1, 0} {
		w.reconcile()
		w.exit(code)
	}
	if !w.reconcile().Held {
		t.Fatal("two failed nodes hold nothing")
	}
	w.run.Retry = "1"
	w.reconcile()
	w.expectNodes("a:Running b:Running c:Succeeded d:Succeeded")
	w.exit(0)
	if done, counts := w.reconcile().Done, w.stored().Status.Nodes[0]; !done || counts.Succeeded != 4 || counts.Failed != 0 || len(w.created) != 6 {
		t.Errorf("got %+v after the Jobs %v", counts, w.created)
	}
}

func TestTheRecordFitsAtFiveThousandNodes(t *testing.T) {
	var hooks []string
	for i := range 16 {
		hooks = append(hooks, fmt.Sprintf("{name: h%d, job: {placement: EachNode, %s}}", i, anyTemplate))
	}
	w := newWorld(t, "["+strings.Join(hooks, ",")+"]")
	for i := range 5000 {
		w.run.Nodes = append(w.run.Nodes, fmt.Sprintf("%0253d", i))
	}
	// Each node fails with the longest message and output, of a character that JSON writes as six.
	rec, noise := w.stored(), strings.Repeat("<", plan.MaxOutputBytes)
	for _, w.run.Stage = range []v1alpha1.Stage{v1alpha1.StageBefore, v1alpha1.StageAfter} {
		w.run.Record = rec
		p := &pass{Runner: w.runner, run: &w.run}
		for _, h := range w.run.Hooks {
			e := eachNode{pass: p, hook: h, counts: p.openEachNode(h)}
			e.load()
			for _, name := range w.run.Nodes {
				e.recordNode(v1alpha1.Action{Name: h.Name, Stage: w.run.Stage, NodeName: name, Result: v1alpha1.ResultFailed, Message: clip(noise), Output: noise})
			}
			e.store()
			if h.Name != "h15" || w.run.Stage != v1alpha1.StageAfter { // The last is seen just before its end.
				_, err := p.advanceEachNode(t.Context(), h)
				w.must(err)
			}
		}
	}
	encoded, err := json.Marshal(rec)
	w.must(err)
	if last := rec.Status.Nodes[31]; len(encoded) > 1<<20 || last.Failed != 5000 || len(rec.Status.Actions) < 32 {
		t.Errorf("the record has %d bytes and %d actions, and counts %d failures", len(encoded), len(rec.Status.Actions), last.Failed)
	}
}

func TestResultsStayWithTheirNodesWhenTheListIsRebuilt(t *testing.T) {
	w := eachNodeWorld(t, "")
	w.reconcile()
	w.exit(0)
	w.run.Nodes = []string{"d", "c", "a"}
	w.reconcile()
	w.expectNodes("d:Running c:Running a:Succeeded b:Succeeded")
	w.exit(0)
	if done, counts := w.reconcile().Done, w.stored().Status.Nodes[0]; !done || counts.Total != 4 || counts.Succeeded != 4 || len(w.created) != 4 {
		t.Errorf("got %+v after the Jobs %v", counts, w.created)
	}
}

func TestARecordWithBitsForItsNodesGoesOn(t *testing.T) {
	w := eachNodeWorld(t, "onFailure: Hold")
	rec := w.stored()
	rec.Status.Phase = v1alpha1.PhaseHeld
	rec.Status.Nodes = []v1alpha1.NodeProgress{{Name: "h", Stage: w.run.Stage, Total: 4, Succeeded: 3, Failed: 1, EndedSet: []byte{0b1111}, FailedSet: []byte{0b0100}}}
	w.must(w.client.Create(t.Context(), rec))
	w.run.Retry = "1"
	w.reconcile()
	w.reconcile()
	w.expectNodes("c:Running")
	w.exit(0)
	if done, counts := w.reconcile().Done, w.stored().Status.Nodes[0]; !done || counts.Succeeded != 4 || counts.Failed != 0 {
		t.Errorf("got %+v", counts)
	}
}

func TestADeletedNodeIsMissedAndHoldsNothing(t *testing.T) {
	w := eachNodeWorld(t, "onFailure: Hold")
	w.run.Nodes = []string{"a", "gone"}
	w.reconcile()
	w.exit(0)
	if !w.reconcile().Done {
		t.Error("the hook is not over")
	}
	w.expectNodes("a:Succeeded gone:Missed")
}
