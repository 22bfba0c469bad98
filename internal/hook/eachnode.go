package hook

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/record"
)

// What a record lists of an EachNode hook, however many nodes there are.
const (
	listedFailures = 100
	listedOthers   = 20
	// outputBudget and listBudget are sizes of a record's encoded actions. Past
	// the first, further nodes are listed without output and with a short message;
	// past the second, not at all.
	outputBudget      = 256 << 10
	listBudget        = 512 << 10
	shortMessageBytes = 200
)

// advanceEachNode advances a hook that has an action for each node. Until it
// starts, and if it never does, one action without a node stands for it.
func (p *pass) advanceEachNode(ctx context.Context, h v1alpha1.Hook) (done bool, err error) {
	if record.NodeProgress(p.run.Record, p.run.Stage, h.Name) == nil {
		t, a := p.run.taskFor(h, ""), record.ListAction(p.run.Record, p.run.Stage, h.Name)
		if p.admit(t, a); a.Result.Open() && len(p.run.Nodes) == 0 {
			record.DropAction(a, "the target's pods have run on no node", p.now)
		}
		if !a.Result.Open() {
			held, err := p.holdFor(ctx, t, a)
			return !held, err
		}
		p.openEachNode(h)
	}
	progress := record.NodeProgress(p.run.Record, p.run.Stage, h.Name)
	nameNodes(progress, p.run.Nodes)
	if remaining(progress) > 0 {
		e := eachNode{pass: p, hook: h, counts: progress}
		if err := e.advance(ctx); err != nil {
			return false, err
		}
		progress.Retry = clip(p.run.Retry)
	}
	switch left := remaining(progress); {
	case left > 0:
		p.progress.Waiting = fmt.Sprintf("%d of %d nodes are left: %s", left, progress.Total, p.progress.Waiting)
		return false, nil
	case h.OnFailure == v1alpha1.HookHold && len(progress.FailedNodes) > 0:
		p.hold(fmt.Sprintf("hook %q failed on %d of %d nodes", h.Name, progress.Failed, progress.Total), retryOrRelease)
		return false, nil
	}
	progress.EndedNodes, progress.FailedNodes = nil, nil // So the record names the nodes of one hook at most.
	return true, nil
}

// openEachNode replaces the hook's one action with counts.
func (p *pass) openEachNode(h v1alpha1.Hook) *v1alpha1.NodeProgress {
	status := &p.run.Record.Status
	unlist(p.run.Record, p.run.Stage, h.Name)
	status.Nodes = append(status.Nodes, v1alpha1.NodeProgress{Name: h.Name, Stage: p.run.Stage, Total: int32(len(p.run.Nodes))})
	return &status.Nodes[len(status.Nodes)-1]
}

// nodeKey is how a record names a node that has a result. It bounds the record's size.
func nodeKey(node string) string {
	if len(node) <= validation.DNS1123LabelMaxLength {
		return node
	}
	sum := sha256.Sum256([]byte(node))
	return hex.EncodeToString(sum[:16])
}

// nameNodes converts the results of a record that holds one bit for each of the nodes, in their stored order.
func nameNodes(progress *v1alpha1.NodeProgress, nodes []string) {
	for i, node := range nodes {
		if hasBit(progress.FailedSet, i) {
			progress.FailedNodes = append(progress.FailedNodes, nodeKey(node))
		} else if hasBit(progress.EndedSet, i) {
			progress.EndedNodes = append(progress.EndedNodes, nodeKey(node))
		}
	}
	progress.EndedSet, progress.FailedSet = nil, nil
}

func remaining(p *v1alpha1.NodeProgress) int32 {
	return max(p.Total-p.Succeeded-p.Failed-p.Skipped, 0)
}

// eachNode is one pass over one hook's nodes.
type eachNode struct {
	*pass
	hook   v1alpha1.Hook
	counts *v1alpha1.NodeProgress

	// nodes are those of the run, and any others that the record lists.
	nodes []string
	// listed holds the hook's actions by node while the pass lasts.
	listed           map[string]v1alpha1.Action
	failures, others int
	size             int
}

func (e *eachNode) owns(a v1alpha1.Action) bool {
	return a.Stage == e.run.Stage && a.Name == e.hook.Name
}

// advance follows the nodes that are under way, then fills the room that is left.
func (e *eachNode) advance(ctx context.Context) error {
	e.load()
	room := int(ptr.Deref(e.hook.Job.Parallelism, v1alpha1.DefaultParallelism))
	ended := sets.New(slices.Concat(e.counts.EndedNodes, e.counts.FailedNodes)...)
	left := slices.DeleteFunc(slices.Clone(e.nodes), func(node string) bool { return ended.Has(nodeKey(node)) })
	e.counts.Total = e.counts.Succeeded + e.counts.Failed + e.counts.Skipped + int32(len(left))
	var queued, idle []string
	for _, node := range left {
		switch a := e.listed[node]; {
		case a.Result == v1alpha1.ResultRunning || stopping(&a):
			if err := e.stepNode(ctx, node, &room); err != nil {
				return err
			}
		case a.Result == v1alpha1.ResultPending:
			queued = append(queued, node) // It goes first, since a slot may be waiting for it.
		default:
			idle = append(idle, node)
		}
	}
	for _, node := range append(queued, idle...) {
		// A node that waits at its gate takes no room from the others.
		if gate := e.run.gate(e.run.taskFor(e.hook, node)); gate.Why != "" && e.now.Before(gate.Until) {
			e.await(gate.Why, gate.Until, gate.Until)
		} else if room > 0 {
			if err := e.stepNode(ctx, node, &room); err != nil {
				return err
			}
		}
	}
	e.store()
	return nil
}

func (e *eachNode) stepNode(ctx context.Context, node string, room *int) error {
	t := e.run.taskFor(e.hook, node)
	a, found := e.listed[t.Node]
	if !found {
		a = v1alpha1.Action{Name: e.hook.Name, Stage: t.Stage, NodeName: t.Node, Result: v1alpha1.ResultPending}
	}
	if err := e.step(ctx, t, &a); err != nil {
		return fmt.Errorf("running %s: %w", t, err)
	}
	if !over(&a) {
		*room--
	}
	e.recordNode(a)
	return nil
}

// recordNode counts a node that has ended, and lists of it what the record has room for.
func (e *eachNode) recordNode(a v1alpha1.Action) {
	if before, found := e.listed[a.NodeName]; found {
		e.size -= encodedSize(before)
		delete(e.listed, a.NodeName)
	}
	if over(&a) && !e.count(&a) {
		return
	}
	if e.size > outputBudget {
		a.Output, a.Message = "", text.Head(a.Message, shortMessageBytes)
	}
	e.listed[a.NodeName] = a
	e.size += encodedSize(a)
}

// count notes a node's result, and reports whether the record has room to list it.
func (e *eachNode) count(a *v1alpha1.Action) (list bool) {
	// A node is missed only where it or the namespace has gone, which no retry mends.
	if a.Result.Bad() && a.Result != v1alpha1.ResultMissed {
		e.counts.FailedNodes = append(e.counts.FailedNodes, nodeKey(a.NodeName))
	} else {
		e.counts.EndedNodes = append(e.counts.EndedNodes, nodeKey(a.NodeName))
	}
	if a.Result == v1alpha1.ResultSucceeded {
		e.counts.Succeeded++
	} else if e.run.Stage == v1alpha1.StageAfter {
		a.Message = clip("not cleaned: " + a.Message)
	}
	if a.Result == v1alpha1.ResultSkipped || a.Result == v1alpha1.ResultCancelled {
		e.counts.Skipped++
	}
	if !a.Result.Bad() {
		e.others++
		return e.others <= listedOthers && e.size <= listBudget
	}
	e.counts.Failed++
	e.failures++
	// The first failure is always listed, since the record's phase follows from its actions.
	return e.failures == 1 || (e.failures <= listedFailures && e.size <= listBudget)
}

func (e *eachNode) load() {
	e.nodes, e.listed = slices.Clone(e.run.Nodes), map[string]v1alpha1.Action{}
	for _, a := range e.run.Record.Status.Actions {
		e.size += encodedSize(a)
		if !e.owns(a) {
			continue
		}
		e.listed[a.NodeName] = a
		if !slices.Contains(e.nodes, a.NodeName) {
			e.nodes = append(e.nodes, a.NodeName)
		}
		if over(&a) && a.Result.Bad() {
			e.failures++
		} else if over(&a) {
			e.others++
		}
	}
}

// store puts the hook's actions back, in the order of the nodes, ahead of the hooks that follow it.
func (e *eachNode) store() {
	var own []v1alpha1.Action
	for _, node := range e.nodes {
		if a, found := e.listed[node]; found {
			own = append(own, a)
		}
	}
	rest := slices.DeleteFunc(e.run.Record.Status.Actions, e.owns)
	place := slices.IndexFunc(rest, func(a v1alpha1.Action) bool { return a.Stage == e.run.Stage && a.Result.Open() })
	if place < 0 {
		place = len(rest)
	}
	e.run.Record.Status.Actions = slices.Insert(rest, place, own...)
}

func encodedSize(a v1alpha1.Action) int {
	encoded, err := json.Marshal(a)
	if err != nil {
		return listBudget
	}
	return len(encoded)
}

func hasBit(set []byte, i int) bool { return i/8 < len(set) && set[i/8]&(1<<(i%8)) != 0 }
