package hook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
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
	progress := progressOf(p.run.Record, p.run.Stage, h.Name)
	if progress == nil {
		if progress = p.openEachNode(h); progress == nil {
			return true, nil
		}
	}
	e := eachNode{pass: p, hook: h, counts: progress}
	progress.Total = int32(len(p.run.Nodes))
	holds := h.OnFailure == v1alpha1.HookHold
	if holds && remaining(progress) == 0 && progress.Failed > 0 && asksRetry(p.run.Retry, progress.Retry) {
		e.reopenFailures()
	}
	if remaining(progress) > 0 {
		if err := e.advance(ctx); err != nil {
			return false, err
		}
		progress.Retry = clip(p.run.Retry)
	}
	switch left := remaining(progress); {
	case left > 0:
		p.progress.Waiting = fmt.Sprintf("%d of %d nodes are left: %s", left, progress.Total, p.progress.Waiting)
		return false, nil
	case holds && progress.Failed > 0:
		p.hold(fmt.Sprintf("hook %q failed on %d of %d nodes", h.Name, progress.Failed, progress.Total))
		return false, nil
	}
	return true, nil
}

// openEachNode replaces the hook's one action with counts. It returns nil if the hook does not run.
func (p *pass) openEachNode(h v1alpha1.Hook) *v1alpha1.NodeProgress {
	status := &p.run.Record.Status
	a := actionOf(p.run.Record, p.run.Stage, h.Name)
	why := excluded(h, p.run.Notice)
	if why == "" && len(p.run.Nodes) == 0 {
		why = "the target's pods have run on no node"
	}
	if why != "" && a.Result.Open() {
		end(a, v1alpha1.ResultSkipped, why, p.now)
	}
	if !a.Result.Open() {
		return nil
	}
	key := actionKeyOf(a)
	status.Actions = slices.DeleteFunc(status.Actions, func(a v1alpha1.Action) bool { return actionKeyOf(&a) == key })
	status.Nodes = append(status.Nodes, v1alpha1.NodeProgress{Name: h.Name, Stage: p.run.Stage})
	return &status.Nodes[len(status.Nodes)-1]
}

func progressOf(rec *v1alpha1.Termination, stage v1alpha1.Stage, name string) *v1alpha1.NodeProgress {
	for i := range rec.Status.Nodes {
		if progress := &rec.Status.Nodes[i]; progress.Stage == stage && progress.Name == name {
			return progress
		}
	}
	return nil
}

func remaining(p *v1alpha1.NodeProgress) int32 {
	return max(p.Total-p.Succeeded-p.Failed-p.Skipped, 0)
}

// eachNode is one pass over one hook's nodes.
type eachNode struct {
	*pass
	hook   v1alpha1.Hook
	counts *v1alpha1.NodeProgress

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
	var queued, idle []int
	for i, node := range e.run.Nodes {
		switch a := e.listed[node]; {
		case hasBit(e.counts.EndedSet, i):
		case a.Result == v1alpha1.ResultRunning:
			if err := e.stepNode(ctx, i, &room); err != nil {
				return err
			}
		case a.Result == v1alpha1.ResultPending:
			queued = append(queued, i) // It goes first, since a slot may be waiting for it.
		default:
			idle = append(idle, i)
		}
	}
	for _, i := range append(queued, idle...) {
		// A node that waits at its gate takes no room from the others.
		if gate := e.taskOn(i).gate(); gate.Why != "" && e.now.Before(gate.Until) {
			e.await(gate.Why, gate.Until, gate.Until)
		} else if room > 0 {
			if err := e.stepNode(ctx, i, &room); err != nil {
				return err
			}
		}
	}
	e.store()
	return nil
}

func (e *eachNode) taskOn(i int) task { return task{Run: e.run, hook: e.hook, node: e.run.Nodes[i]} }

func (e *eachNode) stepNode(ctx context.Context, i int, room *int) error {
	t := e.taskOn(i)
	a, found := e.listed[t.node]
	if !found {
		a = v1alpha1.Action{Name: e.hook.Name, Stage: t.Stage, NodeName: t.node, Result: v1alpha1.ResultPending}
	}
	if err := e.step(ctx, t, &a); err != nil {
		return fmt.Errorf("running %s: %w", t, err)
	}
	if a.Result.Open() {
		*room--
	}
	e.note(i, a)
	return nil
}

// note counts a node that has ended, and lists of it what the record has room for.
func (e *eachNode) note(i int, a v1alpha1.Action) {
	if before, found := e.listed[a.NodeName]; found {
		e.size -= encodedSize(before)
		delete(e.listed, a.NodeName)
	}
	if !a.Result.Open() && !e.count(i, &a) {
		return
	}
	if e.size > outputBudget {
		a.Output, a.Message = "", kube.Head(a.Message, shortMessageBytes)
	}
	e.listed[a.NodeName] = a
	e.size += encodedSize(a)
}

// count notes a node's result, and reports whether the record has room to list it.
func (e *eachNode) count(i int, a *v1alpha1.Action) (list bool) {
	e.counts.EndedSet = withBit(e.counts.EndedSet, i)
	if a.Result == v1alpha1.ResultSucceeded {
		e.counts.Succeeded++
	} else if e.run.Stage == v1alpha1.StageAfter {
		a.Message = clip("not cleaned: " + a.Message)
	}
	if a.Result == v1alpha1.ResultSkipped {
		e.counts.Skipped++
	}
	if !a.Result.Bad() {
		e.others++
		return e.others <= listedOthers && e.size <= listBudget
	}
	e.counts.Failed++
	e.counts.FailedSet = withBit(e.counts.FailedSet, i)
	e.failures++
	// The first failure is always listed, since the record's phase follows from its actions.
	return e.failures == 1 || (e.failures <= listedFailures && e.size <= listBudget)
}

func (e *eachNode) load() {
	e.listed = map[string]v1alpha1.Action{}
	for _, a := range e.run.Record.Status.Actions {
		e.size += encodedSize(a)
		if !e.owns(a) {
			continue
		}
		e.listed[a.NodeName] = a
		if a.Result.Bad() {
			e.failures++
		} else if !a.Result.Open() {
			e.others++
		}
	}
}

// store puts the hook's actions back, in the order of the nodes, ahead of the hooks that follow it.
func (e *eachNode) store() {
	var own []v1alpha1.Action
	for _, node := range e.run.Nodes {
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

func (e *eachNode) reopenFailures() {
	for i := range min(len(e.counts.FailedSet), len(e.counts.EndedSet)) {
		e.counts.EndedSet[i] &^= e.counts.FailedSet[i]
	}
	e.counts.Failed, e.counts.FailedSet = 0, nil
	for i, a := range e.run.Record.Status.Actions {
		if e.owns(a) && a.Result.Bad() {
			reopen(&e.run.Record.Status.Actions[i])
		}
	}
}

func encodedSize(a v1alpha1.Action) int {
	encoded, err := json.Marshal(a)
	if err != nil {
		return listBudget
	}
	return len(encoded)
}

func hasBit(set []byte, i int) bool { return i/8 < len(set) && set[i/8]&(1<<(i%8)) != 0 }

func withBit(set []byte, i int) []byte {
	for len(set) <= i/8 {
		set = append(set, 0)
	}
	set[i/8] |= 1 << (i % 8)
	return set
}
