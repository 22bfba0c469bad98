package hook

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
)

const (
	// startingRecheck is how often we look for the reason why a Job's pod does not start.
	startingRecheck = 3 * time.Second
	// idleRecheck renews what an action holds in memory, well within [lease].
	idleRecheck = 30 * time.Second
	// missedRecheck is how often a hook that was missed and holds its subject looks whether it still should.
	missedRecheck = 5 * time.Second
)

// pass is one call of Advance. It first changes the record, then stores it if
// there is anything to start, and only then starts it.
type pass struct {
	*Runner
	run *Run
	now time.Time

	launches []launch
	mustSave bool
	progress Progress
}

type launch struct {
	task
	action v1alpha1.Action
}

// Advance takes the stage as far as it can go now, and never waits for a hook.
// After an error, the record in memory must be thrown away.
func (r *Runner) Advance(ctx context.Context, run Run) (Progress, error) {
	p := &pass{Runner: r, run: &run, now: r.clock.Now()}
	for _, h := range run.Hooks {
		list(run.Record, run.Stage, h)
	}
	done, err := p.advanceInOrder(ctx)
	if err != nil {
		return Progress{}, err
	}
	if p.mustSave {
		if err := run.Save(ctx, p.progress); err != nil {
			return Progress{}, fmt.Errorf("storing a hook's attempt: %w", err)
		}
	}
	for _, l := range p.launches {
		if l.hook.Job != nil {
			r.createJob(ctx, l.task, &l.action)
		} else {
			r.startCall(l.task, &l.action)
		}
	}
	p.progress.Done = done
	return p.progress, nil
}

func (p *pass) advanceInOrder(ctx context.Context) (done bool, err error) {
	for _, h := range p.run.Hooks {
		advance := p.advanceOnce
		if isPlaced(h, v1alpha1.EachNode) {
			advance = p.advanceEachNode
		}
		if done, err := advance(ctx, h); err != nil || !done {
			return false, err
		}
	}
	// A retry may have brought a version of the policy that lacks one.
	abandon(p.run.Record, func(stage v1alpha1.Stage) bool { return stage == p.run.Stage }, "the hook is no longer in the policy", p.now)
	return true, nil
}

// advanceOnce advances a hook that has one action.
func (p *pass) advanceOnce(ctx context.Context, h v1alpha1.Hook) (done bool, err error) {
	t, a := task{Run: p.run, hook: h}, actionOf(p.run.Record, p.run.Stage, h.Name)
	if t.placed(v1alpha1.SameNode) {
		t.node, a.NodeName = t.Record.Spec.NodeName, t.Record.Spec.NodeName
	}
	t.admit(a, p.now)
	if !over(a) {
		if err := p.step(ctx, t, a); err != nil {
			return false, fmt.Errorf("running %s: %w", t, err)
		}
	}
	if !over(a) {
		return false, nil
	}
	held, err := p.holdFor(ctx, t, a)
	return !held, err
}

// step advances one action that is not over.
func (p *pass) step(ctx context.Context, t task, a *v1alpha1.Action) (err error) {
	if inFlight(a) {
		if err = p.follow(ctx, t, a); err == nil && stopping(a) {
			err = p.awaitStop(ctx, t.Namespace, a)
		}
	} else if err = p.awaitStop(ctx, t.Namespace, a); err == nil && a.Result.Open() && !stopping(a) {
		err = p.start(ctx, t, a)
	}
	if a.Result.Bad() {
		a.Retry = clip(t.Retry)
	}
	if !a.Result.Open() || (a.NextAttemptAt != nil && p.now.Before(a.NextAttemptAt.Time)) {
		p.slots.release(keyOf(t.Record), actionKeyOf(a))
	}
	return err
}

// follow looks at the attempt in flight.
func (p *pass) follow(ctx context.Context, t task, a *v1alpha1.Action) error {
	seen, err := p.observe(ctx, t, a, p.now)
	if err != nil {
		return err
	}
	if seen.state == lost {
		if err := p.confirmCurrent(ctx); err != nil {
			return err
		}
		if a.Failures == 0 { // For all we know nothing ever ran, and one run is owed.
			a.Deadline, p.mustSave = record.Instant(p.now.Add(timeoutOf(t.hook))), true
		}
	}
	blocked, err := p.obstacle(ctx, t, seen.state)
	if err != nil {
		return err
	}
	settle(a, t.hook, seen, p.now)
	switch {
	case blocked != nil:
		t.block(a, *blocked, p.now)
	case a.NextAttemptAt != nil:
		p.awaitRetry(t, a)
	case inFlight(a):
		if seen.state <= unsent {
			p.launches = append(p.launches, launch{t, *a})
		}
		p.awaitAttempt(t, a, seen.state)
	}
	return nil
}

// start begins the next attempt if it is due and nothing is in its way.
func (p *pass) start(ctx context.Context, t task, a *v1alpha1.Action) error {
	if a.NextAttemptAt != nil && overdue(a, p.now) && !a.NextAttemptAt.Before(a.Deadline) {
		timeOut(a, t.hook, p.now)
		return nil
	}
	if a.NextAttemptAt != nil && p.now.Before(a.NextAttemptAt.Time) {
		p.awaitRetry(t, a)
		return nil
	}
	blocked, err := p.obstacle(ctx, t, unsent)
	if err != nil {
		return err
	}
	if blocked != nil {
		t.block(a, *blocked, p.now)
		return nil
	}
	if gate := t.gate(); gate.Why != "" {
		p.stopAtGate(t, a, gate)
		return nil
	}
	if t.hook.Job != nil {
		if granted, err := p.queue(ctx, t, a); err != nil || !granted {
			return err
		}
		a.Job = t.jobName(a.Attempts + 1)
	}
	begin(a, t.hook, p.now)
	p.launches, p.mustSave = append(p.launches, launch{t, *a}), true
	p.awaitAttempt(t, a, starting)
	return nil
}

func (p *pass) stopAtGate(t task, a *v1alpha1.Action, gate Gate) {
	if p.now.Before(gate.Until) {
		p.slots.release(keyOf(t.Record), actionKeyOf(a))
		p.await(gate.Why, gate.Until, gate.Until)
		return
	}
	end(a, v1alpha1.ResultTimedOut, "not run: "+gate.Why, p.now)
}

func (p *pass) queue(ctx context.Context, t task, a *v1alpha1.Action) (granted bool, err error) {
	if err := p.seedSlots(ctx); err != nil {
		return false, err
	}
	if p.slots.request(t.Namespace, keyOf(t.Record), actionKeyOf(a), t.Wake, p.now) {
		return true, nil
	}
	p.await(fmt.Sprintf("%s is queued behind other hooks' Jobs", t), time.Time{}, p.now.Add(idleRecheck))
	return false, nil
}

// confirmCurrent fails unless the record is the stored one. An attempt whose
// result is stored and whose Job is gone looks lost in an older copy.
func (p *pass) confirmCurrent(ctx context.Context) error {
	var stored v1alpha1.Termination
	if err := p.live.Get(ctx, client.ObjectKeyFromObject(p.run.Record), &stored); err != nil {
		return fmt.Errorf("reading the record: %w", err)
	}
	if stored.ResourceVersion != p.run.Record.ResourceVersion {
		return apierrors.NewConflict(v1alpha1.GroupVersion.WithResource("terminations").GroupResource(), stored.Name, errors.New("it has changed since it was read"))
	}
	return nil
}

func (p *pass) awaitAttempt(t task, a *v1alpha1.Action, current state) {
	recheck := idleRecheck
	if t.hook.Job != nil && current < running {
		recheck = startingRecheck
	}
	what := fmt.Sprintf("%s is running", t)
	if a.Message != "" {
		what += ": " + a.Message
	}
	p.await(what, a.Deadline.Time, p.now.Add(recheck))
}

func (p *pass) awaitRetry(t task, a *v1alpha1.Action) {
	var until time.Time
	if a.Deadline != nil {
		until = a.Deadline.Time
	}
	p.await(fmt.Sprintf("%s will be tried again: %s", t, a.Message), until, a.NextAttemptAt.Time)
}

// await notes a wait. Of several, the first is described and the earliest is rechecked.
func (p *pass) await(what string, until, recheck time.Time) {
	if p.progress.Waiting == "" {
		p.progress.Waiting, p.progress.Until = what, until
	}
	if until.After(p.now) && until.Before(recheck) {
		recheck = until
	}
	in := max(recheck.Sub(p.now), time.Millisecond)
	if p.progress.RecheckIn == 0 || in < p.progress.RecheckIn {
		p.progress.RecheckIn = in
	}
}
