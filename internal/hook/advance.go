package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/timing"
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
	task   driver.Task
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
		r.driverOf(l.task).Start(ctx, l.task, &l.action)
	}
	p.progress.Done = done
	return p.progress, nil
}

func (p *pass) advanceInOrder(ctx context.Context) (done bool, err error) {
	for _, h := range p.run.Hooks {
		advance := p.advanceOnce
		if driver.IsPlaced(h, v1alpha1.EachNode) {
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
	t, a := p.run.taskFor(h, ""), record.ListAction(p.run.Record, p.run.Stage, h.Name)
	if driver.IsPlaced(t.Hook, v1alpha1.SameNode) {
		t.Node, a.NodeName = t.Record.Spec.NodeName, t.Record.Spec.NodeName
	}
	p.admit(t, a)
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
func (p *pass) step(ctx context.Context, t driver.Task, a *v1alpha1.Action) (err error) {
	if driver.InFlight(a) {
		if err = p.follow(ctx, t, a); err == nil && stopping(a) {
			err = p.awaitStop(ctx, t.Namespace, a)
		}
	} else if err = p.awaitStop(ctx, t.Namespace, a); err == nil && a.Result.Open() && !stopping(a) {
		err = p.start(ctx, t, a)
	}
	if a.Result.Bad() {
		a.Retry = clip(p.run.Retry)
	}
	if !a.Result.Open() || (a.NextAttemptAt != nil && p.now.Before(a.NextAttemptAt.Time)) {
		p.jobs.FreeSlot(t.Record, a)
	}
	return err
}

// follow observes the attempt in flight, and applies its outcome.
func (p *pass) follow(ctx context.Context, t driver.Task, a *v1alpha1.Action) error {
	seen, err := p.driverOf(t).Observe(ctx, t, a, p.now)
	if err != nil {
		return err
	}
	if seen.State == driver.Lost {
		if err := p.confirmCurrent(ctx); err != nil {
			return err
		}
		if a.Failures == 0 { // The hook may never have run, and it must run at least once.
			a.Deadline, p.mustSave = record.Instant(p.now.Add(timeoutOf(t.Hook))), true
		}
	}
	blocked, err := p.driverOf(t).Obstacle(ctx, t, seen.State)
	if err == nil && blocked == nil {
		blocked, err = p.jobs.SharedVolume(ctx, t, seen.State)
	}
	if err != nil {
		return err
	}
	if t.RunsElsewhere() {
		seen = conceal(ctx, t, seen)
	}
	applyOutcome(a, t.Hook, seen, p.now)
	switch {
	case blocked != nil:
		p.block(t, a, *blocked)
	case a.NextAttemptAt != nil:
		p.awaitRetry(t, a)
	case driver.InFlight(a):
		if seen.State <= driver.Unsent {
			p.launches = append(p.launches, launch{t, *a})
		}
		p.awaitAttempt(t, a, seen)
	}
	return nil
}

// start begins the next attempt if it is due and nothing is in its way.
func (p *pass) start(ctx context.Context, t driver.Task, a *v1alpha1.Action) error {
	if a.NextAttemptAt != nil && driver.Overdue(a, p.now) && !a.NextAttemptAt.Before(a.Deadline) {
		timeOut(a, t.Hook, p.now)
		return nil
	}
	if a.NextAttemptAt != nil && p.now.Before(a.NextAttemptAt.Time) {
		p.awaitRetry(t, a)
		return nil
	}
	blocked, err := p.driverOf(t).Obstacle(ctx, t, driver.Unsent)
	if err != nil {
		return err
	}
	if blocked != nil {
		p.block(t, a, *blocked)
		return nil
	}
	if gate := p.run.gate(t); gate.Why != "" {
		p.stopAtGate(t, a, gate)
		return nil
	}
	granted, err := p.driverOf(t).Reserve(ctx, t, a, p.now)
	if err != nil {
		return err
	}
	if !granted {
		p.await(fmt.Sprintf("%s is queued behind other hooks' Jobs", t), time.Time{}, p.now.Add(timing.HookRecheck))
		return nil
	}
	if blocked, err = p.jobs.SharedVolume(ctx, t, driver.Unsent); err != nil {
		return err
	} else if blocked != nil {
		a.Job = "" // It was named, and will not be created.
		p.block(t, a, *blocked)
		return nil
	}
	begin(a, t.Hook, p.now)
	p.launches, p.mustSave = append(p.launches, launch{t, *a}), true
	p.awaitAttempt(t, a, driver.Outcome{State: driver.Starting})
	return nil
}

func (p *pass) stopAtGate(t driver.Task, a *v1alpha1.Action, gate Gate) {
	p.jobs.FreeSlot(t.Record, a)
	switch {
	case gate.Patient:
		p.await(fmt.Sprintf("%s has yet to start: %s", t, gate.Why), time.Time{}, p.now.Add(timing.HookRecheck))
	case p.now.Before(gate.Until):
		p.await(gate.Why, gate.Until, gate.Until)
	default:
		record.EndAction(a, v1alpha1.ResultTimedOut, "not run: "+gate.Why, p.now)
	}
}

// confirmCurrent fails unless the record is the stored one. An attempt whose
// result is stored and whose Job is gone looks lost in an older copy.
func (p *pass) confirmCurrent(ctx context.Context) error {
	var stored v1alpha1.Termination
	if err := p.cluster.Live.Get(ctx, client.ObjectKeyFromObject(p.run.Record), &stored); err != nil {
		return fmt.Errorf("reading the record: %w", err)
	}
	if stored.ResourceVersion != p.run.Record.ResourceVersion {
		return apierrors.NewConflict(v1alpha1.GroupVersion.WithResource("terminations").GroupResource(), stored.Name, errors.New("it has changed since it was read"))
	}
	return nil
}

func (p *pass) awaitAttempt(t driver.Task, a *v1alpha1.Action, seen driver.Outcome) {
	what := fmt.Sprintf("%s is running", t)
	if a.Message != "" {
		what += ": " + a.Message
	}
	p.await(what, a.Deadline.Time, p.now.Add(cmp.Or(seen.RecheckIn, p.driverOf(t).RecheckIn(seen.State))))
}

func (p *pass) awaitRetry(t driver.Task, a *v1alpha1.Action) {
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
	p.progress.RecheckIn = requeue.Sooner(p.progress.RecheckIn, max(recheck.Sub(p.now), time.Millisecond))
}
