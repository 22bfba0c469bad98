package podcontroller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

// stages is what the record's version of the policy asks of one pod.
type stages struct {
	*store.Draft
	// spec is nil if the policy no longer exists.
	spec     *v1alpha1.TerminationPolicySpec
	cleanup  []v1alpha1.Hook
	sequence needs.Sequence
	// hookNamespace comes from the policy, since anyone who may write the record could name another there.
	hookNamespace string
}

// cleanUp runs the hooks of a pod that has stopped, and finishes the record
// after them. It reports whether the pod must keep the finalizer for them.
func (p *pass) cleanUp(ctx context.Context, c stages, stopped bool) (owed bool, err error) {
	if !stopped {
		return (p.whyGivenUp(c) == "" && mayBeOwed(c)) || prepareJobMayRun(c.Record), nil
	}
	if p.hasFinalizer() {
		if c, err = p.retry(ctx, c); err != nil {
			return false, err
		}
	}
	progress, err := p.advanceHooks(ctx, c)
	if err != nil {
		return false, err
	}
	switch {
	case progress.Done:
		if err := p.missLateScaleDown(ctx, c); err != nil {
			return false, err
		}
		record.Finish(c.Record, p.now)
		return false, nil
	case progress.Held:
		record.Wait(c.Record, v1alpha1.PhaseHeld, progress.Waiting, progress.Until)
	default:
		record.Wait(c.Record, v1alpha1.PhaseCleaningUp, progress.Waiting, progress.Until)
	}
	if progress.RecheckIn > 0 {
		p.recheckAt(p.now.Add(progress.RecheckIn))
	}
	return true, nil
}

func (p *pass) advanceHooks(ctx context.Context, c stages) (hook.Progress, error) {
	rec, givenUp := c.Record, p.whyGivenUp(c)
	if prepareJobMayRun(rec) {
		if progress, err := p.Hooks.AwaitStopped(ctx, rec); err != nil || !progress.Done {
			return progress, err
		}
	}
	p.listUnprepared(ctx, c)
	p.markMissedActions(c)
	if wait, waiting := awaitReports(c, p.now); waiting && givenUp == "" {
		return wait, nil
	}
	revised, err := p.recheckNotice(ctx, c)
	if err != nil {
		return hook.Progress{}, err
	}
	// Where no hook matches, each records which filter left it out.
	if givenUp != "" && (c.spec == nil || hook.Owed(c.cleanup, record.Notice(rec, nil)) || hasListedHooks(rec)) {
		hook.Skip(rec, v1alpha1.StageCleanup, c.cleanup, givenUp, p.now)
		return p.Hooks.AwaitStopped(ctx, rec)
	}
	if wait, waiting := awaitReversal(c, p.now); waiting && revised == nil {
		return wait, nil
	}
	progress, err := p.Hooks.Advance(ctx, p.runOf(c, revised))
	p.recheckAt(nextRecheck(c, p.now))
	return progress, err
}

func (p *pass) runOf(c stages, revised *reason.Verdict) hook.Run {
	rec := c.Record
	run := hook.Run{
		Record: rec, Stage: v1alpha1.StageCleanup, Hooks: c.cleanup, Sequence: c.sequence,
		Namespace: c.hookNamespace, Notice: record.Notice(rec, nil), Pod: p.pod, Wake: p.wakeFunc(), GoesForGood: p.Resolver.GoesForGood,
		Save: func(ctx context.Context, progress hook.Progress) error {
			record.Wait(rec, v1alpha1.PhaseCleaningUp, progress.Waiting, progress.Until)
			if p.postpone(c) {
				return nil
			}
			return c.Save(ctx)
		},
	}
	if p.pod != nil {
		run.Notice, run.Retry = record.Notice(rec, p.pod), p.pod.Annotations[v1alpha1.AnnotationRetry]
	}
	if revised != nil {
		run.Withdrawn = func(a needs.Action) string {
			if podrecord.Withdrawn(rec, c.sequence, a, *revised) {
				return revised.Evidence
			}
			return ""
		}
	}
	return run
}

// wakeFunc returns a function that does not refer to the pass, so that the pod and its records can be freed.
func (p *pass) wakeFunc() func() {
	queue, ref := p.queue, p.ref
	return func() { queue.Add(ref) }
}

func (p *pass) stagesOf(draft *store.Draft, spec *v1alpha1.TerminationPolicySpec) stages {
	if spec == nil {
		return stages{Draft: draft, hookNamespace: p.ref.Namespace}
	}
	draft.Record.Spec.PolicyRef.HookNamespace = spec.HookNamespace
	cleanup := spec.Cleanup
	// Whoever has freed a pod from its prepare hooks does not want it held by the hooks that needed them.
	if prepared := draft.Record.Status.Preparation; prepared != nil && prepared.GivenUp != "" {
		cleanup = slices.Clone(cleanup)
		for i := range cleanup {
			cleanup[i].OnFailure = v1alpha1.HookContinue
		}
	}
	return stages{Draft: draft, spec: spec, cleanup: cleanup, sequence: podrecord.Sequence(draft.Record, *spec, p.pod),
		hookNamespace: cmp.Or(spec.HookNamespace, p.ref.Namespace)}
}

// retry reopens the hook that holds the pod, if a person has asked for that, and moves the record to the policy's
// current version. It reads that from the API server, since people ask right after correcting the policy.
func (p *pass) retry(ctx context.Context, c stages) (stages, error) {
	failed := c.sequence.Failed(c.Record)
	if !hook.Retry(c.Record, c.sequence, p.pod) {
		return c, nil
	}
	ref := &c.Record.Spec.PolicyRef
	policy, err := p.Resolver.PolicyOfRecord(ctx, c.Record, p.Live)
	if err != nil || policy == nil {
		return p.stagesOf(c.Draft, nil), err
	}
	ref.UID, ref.Generation = policy.UID, policy.Generation
	c.sequence.KeepOwed(c.Record, failed, needs.OfPod(policy.Spec, &p.pod.Spec), p.now)
	return p.stagesOf(c.Draft, &policy.Spec), nil
}

// markMissedActions marks the guarded actions inside the pod that should have run and did not.
func (p *pass) markMissedActions(c stages) {
	if p.pod != nil || c.Record.Status.NoFinalizer {
		podrecord.AddMissing(c.Record, c.sequence)
	}
	podrecord.MarkOwed(c.Record, c.sequence)
}

// whyGivenUp says why no hook runs any more, or returns "".
func (p *pass) whyGivenUp(c stages) string {
	switch {
	case c.spec == nil:
		return "the policy no longer exists"
	case p.state == stateUnlabelled:
		return "the pod lost the label of its policy"
	case p.pod != nil && finalizer.Released(p.pod), !p.hasFinalizer() && !c.Record.Status.NoFinalizer:
		return "the pod was released"
	}
	return ""
}

// mayBeOwed reports whether a hook matches the notice, or one that it may yet become.
func mayBeOwed(c stages) bool {
	current := record.Notice(c.Record, nil)
	matchesUpdate := func(next notice.Intention) bool {
		return hook.Owed(c.cleanup, notice.Notice{Reason: notice.ReasonUpdate, Intention: next})
	}
	return hook.Owed(c.cleanup, current) || (len(c.cleanup) > 0 && current.Reason == notice.ReasonUnknown) ||
		(reason.RestsOnAbsence(current.Reason) && slices.ContainsFunc(notice.Intentions(), matchesUpdate))
}

func hasListedHooks(rec *v1alpha1.Termination) bool {
	return slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Stage == v1alpha1.StageCleanup })
}

// awaitReports delays the hooks while the last report of a step that they need may be on its way.
func awaitReports(c stages, now time.Time) (wait hook.Progress, waiting bool) {
	until := c.Record.Status.StoppedAt.Add(timing.LastReports)
	waiting = now.Before(until) && podrecord.AwaitsReport(c.Record, c.sequence)
	return hook.Progress{Waiting: "waiting for the pod's last report", Until: until, RecheckIn: until.Sub(now)}, waiting
}
