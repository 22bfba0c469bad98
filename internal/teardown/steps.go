package teardown

import (
	"context"
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/teardown/decide"
)

func (p *pass) situationOf(t *teardown) decide.Situation {
	s := decide.Situation{
		Stage: t.stage(), CalledOff: p.calledOff != "", PodsWentFirst: t.podsWentFirst() != "", Holding: t.holding(),
		OthersInBefore: slices.ContainsFunc(p.open, inStage(v1alpha1.TeardownBefore)),
	}
	if s.Stage == v1alpha1.TeardownPods {
		s.DeleteLost, s.PodsOver = p.deleteLost(t), p.podsLeft(t).Over
	}
	return s
}

// step takes a teardown's next step, and reports whether another can follow at once.
func (p *pass) step(ctx context.Context, t *teardown) (moved bool, err error) {
	stage, status := t.stage(), &t.Record.Status
	var progress hook.Progress
	switch decide.NextStep(p.situationOf(t)) {
	case decide.RunBefore:
		if progress, err = p.runHooks(ctx, t, v1alpha1.StageBefore, t.spec.Before, nil); progress.Done {
			status.Stage = v1alpha1.TeardownBeforeEnded
		}
	case decide.MissBefore:
		hook.Miss(t.Record, v1alpha1.StageBefore, t.spec.Before, t.podsWentFirst(), p.now)
		if progress, err = p.awaitStoppedHooks(ctx, t); progress.Done {
			status.Stage = v1alpha1.TeardownBeforeEnded
		}
	case decide.AwaitOtherPolicies:
		record.Wait(t.Record, v1alpha1.PhaseStopping, "another policy's before hooks are still to end", time.Time{})
	case decide.BeginPodsWait:
		return true, p.beginPodsWait(ctx)
	case decide.ContinuePodsWait:
		err = p.continuePodsWait(ctx, t)
	case decide.EndPodsWait:
		status.Stage, status.StoppedAt, status.StopConfirmed = v1alpha1.TeardownAfter, record.Instant(p.now), new(p.podsLeft(t).Confirmed())
	case decide.RunAfter:
		if progress, err = p.runHooks(ctx, t, v1alpha1.StageAfter, t.spec.After, gateOf(p.podsLeft(t))); progress.Done {
			hook.Abandon(t.Record, "the hook is no longer in the policy", p.now)
			status.Stage = v1alpha1.TeardownClosing
		}
	case decide.SkipTheRest:
		hook.Skip(t.Record, v1alpha1.StageBefore, t.spec.Before, p.calledOff, p.now)
		hook.Skip(t.Record, v1alpha1.StageAfter, t.spec.After, p.calledOff, p.now)
		status.Stage = v1alpha1.TeardownClosing
	case decide.AwaitStoppedHooks:
		var recheckIn time.Duration
		recheckIn, err = p.finishOnceStopped(ctx, t.Record, p.now)
		p.recheckIn = requeue.Sooner(p.recheckIn, recheckIn)
	}
	return t.stage() != stage && !t.finished(), err
}

// continuePodsWait sees that the pods are being removed, and runs the after hooks on the nodes where they have gone.
func (p *pass) continuePodsWait(ctx context.Context, t *teardown) error {
	if err := p.cascadeAgain(ctx); err != nil {
		return err
	}
	left := p.podsLeft(t)
	progress, err := p.runHooks(ctx, t, v1alpha1.StageAfter, t.spec.After, gateOf(left))
	if err != nil {
		return err
	}
	p.recheckBy(left.RecheckAt)
	switch {
	case p.watch.refusal != nil && !progress.Held:
		record.Wait(t.Record, v1alpha1.PhaseStopping, "the pods cannot be removed: "+p.watch.refusal.Error(), t.podsDeadline())
	case progress.Done:
		record.Wait(t.Record, v1alpha1.PhaseStopping, gateOf(left)("", "").Why, t.podsDeadline())
	}
	return nil
}

func (p *pass) podsLeft(t *teardown) decide.PodsLeft {
	return decide.AwaitPods(decide.PodsWait{
		Snapshot: p.snapshot, Vanished: p.history.Vanished, Foreground: p.inForeground() || p.watch.refusal != nil, Node: p.node,
		CascadedAt: t.Record.Status.CascadedAt.Time, Deadline: t.podsDeadline(), Now: p.now,
	})
}

func gateOf(left decide.PodsLeft) func(name, node string) hook.Gate {
	return func(_, node string) (gate hook.Gate) {
		gate.Why, gate.Until = left.Gate(node)
		return gate
	}
}

// runHooks advances the hooks of one stage, and makes the record say what they wait for.
func (p *pass) runHooks(ctx context.Context, t *teardown, stage v1alpha1.Stage, hooks []v1alpha1.Hook, gate func(name, node string) hook.Gate) (hook.Progress, error) {
	t.Record.Status.Phase = workingPhase(t.Record)
	progress, err := p.Hooks.Advance(ctx, hook.Run{
		Record: t.Record, Stage: stage, Hooks: hooks, Sequence: t.sequence(), Doubt: t.doubt(),
		Namespace: t.policy.Namespace, Notice: record.Notice(t.Record, p.target), Nodes: p.history.Nodes, Gate: gate,
		Retry: p.target.Annotations[v1alpha1.AnnotationRetry], Wake: p.waker(p.target.ref(), 0),
		Save: func(ctx context.Context, progress hook.Progress) error {
			showWait(t.Record, progress)
			return t.Save(ctx)
		},
	})
	p.await(t, progress)
	return progress, err
}

func (p *pass) awaitStoppedHooks(ctx context.Context, t *teardown) (hook.Progress, error) {
	progress, err := p.Hooks.AwaitStopped(ctx, t.Record)
	p.await(t, progress)
	return progress, err
}

func (p *pass) await(t *teardown, progress hook.Progress) {
	if !progress.Done {
		showWait(t.Record, progress)
		p.recheckIn = requeue.Sooner(p.recheckIn, progress.RecheckIn)
	}
}

func showWait(rec *v1alpha1.Termination, progress hook.Progress) {
	phase := workingPhase(rec)
	if progress.Held {
		phase = v1alpha1.PhaseHeld
	}
	record.Wait(rec, phase, progress.Waiting, progress.Until)
}

func workingPhase(rec *v1alpha1.Termination) v1alpha1.Phase {
	if rec.Status.StoppedAt != nil {
		return v1alpha1.PhaseCleaningUp
	}
	return v1alpha1.PhaseStopping
}

func (p *pass) recheckBy(at time.Time) {
	p.recheckIn = requeue.Sooner(p.recheckIn, max(at.Sub(p.now), time.Millisecond))
}
