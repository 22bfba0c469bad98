package pod

import (
	"context"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cause"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/podrecord"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/revision"
	"postlude.dev/postlude/notice"
)

// mismatchRecheck is how often a NodeMismatch cleanup checks that the node still does not match.
const mismatchRecheck = 2 * time.Second

// cleanUp runs the hooks of a pod that has stopped, and finishes the record
// after them. It reports whether the pod has to be held for them.
func (p *pass) cleanUp(ctx context.Context, draft *store.Draft, stopped bool) (owed bool, err error) {
	rec := draft.Record
	hooks, policyExists, err := p.hooksOf(ctx, rec)
	if err != nil {
		return false, err
	}
	told := record.Notice(rec, nil)
	matches := hook.Owed(hooks, told)
	if !stopped {
		return matches || (len(hooks) > 0 && podrecord.IsUnknown(rec)), nil // Unknown may yet become a reason that matches.
	}
	why, err := p.whyNotRun(ctx, rec, policyExists, matches)
	if err != nil {
		return false, err
	}
	if why != "" {
		hook.Skip(rec, v1alpha1.StageCleanup, hooks, why, p.now)
		record.Finish(rec, p.now)
		return false, nil
	}
	if p.pod != nil {
		told = record.Notice(rec, p.pod)
	}
	return p.runHooks(ctx, draft, hooks, told)
}

func (p *pass) runHooks(ctx context.Context, draft *store.Draft, hooks []v1alpha1.Hook, told notice.Notice) (owed bool, err error) {
	rec := draft.Record
	run := hook.Run{
		Record: rec, Stage: v1alpha1.StageCleanup, Hooks: hooks, Namespace: p.ref.Namespace, Notice: told, Pod: p.pod,
		Wake: p.wakeFunc(),
		Save: func(ctx context.Context, progress hook.Progress) error {
			record.Wait(rec, v1alpha1.PhaseCleaningUp, progress.Waiting, progress.Until)
			return draft.Save(ctx)
		},
	}
	if p.pod != nil {
		run.Retry = p.pod.Annotations[v1alpha1.AnnotationRetry]
	}
	progress, err := p.Hooks.Advance(ctx, run)
	switch {
	case err != nil:
		return false, err
	case progress.Done:
		hook.Abandon(rec, "the hook is no longer in the policy", p.now)
		record.Finish(rec, p.now)
		return false, nil
	case progress.Held:
		record.Wait(rec, v1alpha1.PhaseHeld, progress.Waiting, progress.Until)
	default:
		record.Wait(rec, v1alpha1.PhaseCleaningUp, progress.Waiting, progress.Until)
	}
	if progress.RecheckIn > 0 {
		p.recheckAt(p.now.Add(progress.RecheckIn))
	}
	return true, nil
}

// wakeFunc must not hold on to the pass, and with it the pod and its records.
func (p *pass) wakeFunc() func() {
	waker, ref := &p.waker, p.ref
	return func() { waker.wake(ref) }
}

// hooksOf returns the cleanup of the pod's policy as it stood when the
// termination began. A record can only choose among the policies of the pod's own namespace.
func (p *pass) hooksOf(ctx context.Context, rec *v1alpha1.Termination) (hooks []v1alpha1.Hook, policyExists bool, err error) {
	policy, err := p.Teller.Policy(ctx, p.ref.Namespace, rec.Spec.PolicyRef.Name)
	if err != nil || policy == nil {
		return nil, false, err
	}
	spec, err := revision.AsOf(ctx, p.Revisions, policy, policy.Spec, rec.Spec.PolicyRef)
	return spec.Cleanup, true, err
}

// whyNotRun says why cleanup is given up, or returns "".
func (p *pass) whyNotRun(ctx context.Context, rec *v1alpha1.Termination, policyExists, matches bool) (string, error) {
	switch {
	case !policyExists:
		return "the policy no longer exists", nil
	case !matches:
		return "", nil // Each hook records which filter left it out.
	case p.unlabelled:
		return "the pod lost the label " + v1alpha1.LabelPolicy, nil
	case !p.held():
		return "the pod was released, or ended before it had the finalizer " + v1alpha1.FinalizerCleanup, nil
	case rec.Status.Notice.Reason != string(notice.ReasonNodeMismatch):
		return "", nil
	}
	// A DaemonSet does not wait for a held pod, so its next one would run beside the cleanup.
	e, err := p.Teller.Evidence.Gather(ctx, p.pod)
	if err != nil {
		return "", err
	}
	if cause.DaemonWanted(e) {
		return "node " + e.Node.Name + " matches the DaemonSet again", nil
	}
	p.recheckAt(p.now.Add(mismatchRecheck))
	return "", nil
}
