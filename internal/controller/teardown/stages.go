package teardown

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/pace"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
)

// recascadeAfter spaces out the foreground deletes of one target.
const recascadeAfter = 5 * time.Second

// admit fills in new records, and ends the teardowns that must run nothing.
func (p *pass) admit(ctx context.Context) error {
	orphaning := finalizer.Has(p.target, metav1.FinalizerOrphanDependents)
	var why *deletion
	if slices.ContainsFunc(p.open, func(t *teardown) bool { return t.Record.Status.CascadedAt == nil }) {
		found, err := p.explain(ctx)
		if err != nil {
			return err
		}
		why, orphaning = &found, found.cascade == metav1.DeletePropagationOrphan
	} else if !orphaning && !finalizer.Has(p.target, metav1.FinalizerDeleteDependents) &&
		slices.ContainsFunc(p.open, func(t *teardown) bool { return t.Record.Status.StoppedAt == nil }) {
		// An orphan delete may have overtaken ours, and its finalizer lasts only a moment.
		orphan, err := p.target.findOrphan(ctx, p.live, false)
		if err != nil {
			return err
		}
		orphaning = orphan != ""
	}
	for _, t := range p.open {
		status := &t.Record.Status
		if !t.Exists() {
			why.describe(t.Record, p.target)
		} else if status.CascadedAt == nil && why.cascade == metav1.DeletePropagationForeground {
			status.Cascade = why.cascade // A second delete overtook the before hooks.
		}
		switch {
		case orphaning:
			status.Cascade = metav1.DeletePropagationOrphan
			t.skipAll("the target was deleted with --cascade=orphan, which leaves its pods running", p.now)
		case p.target.Annotations[v1alpha1.AnnotationSkip] == "true":
			t.skipAll(fmt.Sprintf("the target is annotated %s", v1alpha1.AnnotationSkip), p.now)
		}
	}
	return nil
}

// before runs the before hooks, and reports whether those of every policy have ended.
func (p *pass) before(ctx context.Context) (ready bool, err error) {
	ready = true
	for _, t := range p.open {
		if t.finished() || t.Record.Status.CascadedAt != nil {
			continue
		}
		// A second delete may take the pods, but only a person's retry or release ends a hold.
		if why := t.podsWentFirst(); why != "" && t.Record.Status.Phase != v1alpha1.PhaseHeld {
			hook.Skip(t.Record, v1alpha1.StageBefore, t.spec.Before, why, p.now)
			continue
		}
		progress, err := p.run(ctx, t, v1alpha1.StageBefore, t.spec.Before, nil)
		if err != nil {
			return false, err
		}
		if progress.Done {
			record.Wait(t.Record, v1alpha1.PhaseStopping, "another policy's before hooks are still to end", time.Time{})
		}
		ready = ready && progress.Done
	}
	return ready, nil
}

// cascade deletes the target again in the foreground. Under the background
// delete that it got, its pods would run for as long as we hold it.
func (p *pass) cascade(ctx context.Context) error {
	foreground := finalizer.Has(p.target, metav1.FinalizerDeleteDependents)
	// A crash may have come between the record and the delete, and another background delete undoes ours.
	// Where the pods cannot be seen, only a delete of our own that was accepted will do.
	again := !foreground && (slices.ContainsFunc(p.seen.pods, func(pod pod) bool { return !pod.terminating }) ||
		(p.seen.opaque && (p.memory.cascaded.IsZero() || p.memory.refusal != nil)))
	send := false
	for _, t := range p.open {
		status := &t.Record.Status
		switch {
		case t.finished() || status.StoppedAt != nil:
			continue
		case status.CascadedAt == nil || (again && status.CascadedAt.Time.Before(p.leadingSince)):
			status.CascadedAt = record.Instant(p.now)
			send = send || (t.cascadedByUs() && !foreground)
		case again:
			p.recheckBy(p.now.Add(recascadeAfter))
			send = send || p.now.Sub(p.memory.cascaded) >= recascadeAfter
		}
	}
	if !send || !p.target.ownsPods() {
		return nil
	}
	// Stored first, so that a later pass does not take the foreground for the caller's.
	for _, t := range p.open {
		if !t.finished() {
			record.Wait(t.Record, v1alpha1.PhaseStopping, "the pods are being deleted", t.podsDeadline())
		}
		if err := t.Save(ctx); err != nil {
			return err
		}
	}
	err := p.deleteInForeground(ctx)
	if kube.IsStale(err) {
		return err
	}
	// An admission policy may refuse us for good, and podsTimeout must still end the wait.
	p.memory.cascaded, p.memory.refusal = p.now, err
	if err != nil {
		p.recheckBy(p.now.Add(recascadeAfter))
	}
	return nil
}

func (p *pass) deleteInForeground(ctx context.Context) error {
	target := p.target.PartialObjectMetadata
	if !finalizer.CascadedByUs(target) && slices.ContainsFunc(p.open, (*teardown).cascadedByUs) {
		if err := kube.Annotate(ctx, p.client, target, v1alpha1.AnnotationCascaded, new(string(target.UID))); err != nil {
			return fmt.Errorf("annotating %s: %w", p.target.ref(), err)
		}
	}
	// The version guards against an orphan delete since our read, which this one would override.
	unchanged := client.Preconditions{UID: &target.UID, ResourceVersion: &target.ResourceVersion}
	if err := p.client.Delete(ctx, target.DeepCopy(), unchanged, client.PropagationPolicy(metav1.DeletePropagationForeground)); err != nil {
		return fmt.Errorf("deleting %s in the foreground: %w", p.target.ref(), err)
	}
	target.Finalizers = append(target.Finalizers, metav1.FinalizerDeleteDependents)
	return nil
}

// after waits for the pods and runs the after hooks, which wait at their gates.
func (p *pass) after(ctx context.Context) error {
	for _, t := range p.open {
		if t.finished() {
			continue
		}
		status := &t.Record.Status
		collecting := finalizer.Has(p.target, metav1.FinalizerDeleteDependents) || p.memory.refusal != nil
		left := awaitPods(p.seen, collecting, status.CascadedAt.Time, t.podsDeadline(), p.now)
		left.unreachable = func(node string) bool { return p.unreachable(ctx, node) }
		if left.over && status.StoppedAt == nil {
			status.StoppedAt, status.StopConfirmed = record.Instant(p.now), new(left.confirmed())
		}
		progress, err := p.run(ctx, t, v1alpha1.StageAfter, t.spec.After, left.gate)
		if err != nil {
			return err
		}
		if status.StoppedAt == nil {
			p.recheckBy(left.recheckAt)
		}
		switch {
		case progress.Done && status.StoppedAt != nil:
			record.Finish(t.Record, p.now)
		case p.memory.refusal != nil && status.StoppedAt == nil && !progress.Held:
			record.Wait(t.Record, v1alpha1.PhaseStopping, "the pods cannot be removed: "+p.memory.refusal.Error(), t.podsDeadline())
		case progress.Done:
			record.Wait(t.Record, v1alpha1.PhaseStopping, left.gate("").Why, t.podsDeadline())
		}
	}
	return nil
}

// run advances one stage, and makes the record say what that waits for.
func (p *pass) run(ctx context.Context, t *teardown, stage v1alpha1.Stage, hooks []v1alpha1.Hook, gate func(string) hook.Gate) (hook.Progress, error) {
	phase := v1alpha1.PhaseStopping
	if t.Record.Status.StoppedAt != nil {
		phase = v1alpha1.PhaseCleaningUp
	}
	t.Record.Status.Phase = phase
	progress, err := p.Hooks.Advance(ctx, hook.Run{
		Record: t.Record, Stage: stage, Hooks: hooks, Namespace: t.policy.Namespace,
		Notice: record.Notice(t.Record, p.target), Nodes: p.nodes, Gate: gate,
		Retry: p.target.Annotations[v1alpha1.AnnotationRetry], Wake: p.waker(p.target.ref(), 0),
		Save: func(ctx context.Context, progress hook.Progress) error {
			record.Wait(t.Record, phase, progress.Waiting, progress.Until)
			return t.Save(ctx)
		},
	})
	if err != nil || progress.Done {
		return progress, err
	}
	if progress.Held {
		phase = v1alpha1.PhaseHeld
	}
	record.Wait(t.Record, phase, progress.Waiting, progress.Until)
	p.recheckIn = pace.Sooner(p.recheckIn, progress.RecheckIn)
	return progress, nil
}

func (p *pass) recheckBy(at time.Time) {
	p.recheckIn = pace.Sooner(p.recheckIn, max(at.Sub(p.now), time.Millisecond))
}

// unreachable is false where the node cannot be read, since its pod may then be running.
func (p *pass) unreachable(ctx context.Context, name string) bool {
	node, err := kube.Find[corev1.Node](ctx, p.client, "", name)
	return err == nil && (node == nil || kube.Unreachable(node) || kube.OutOfService(node))
}
