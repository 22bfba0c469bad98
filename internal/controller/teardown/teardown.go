package teardown

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/finalizer"
)

// pass is one reconcile of a deleted target.
type pass struct {
	*targetReconciler
	target *workload
	// open holds the teardowns that have not finished.
	open   []*teardown
	memory *memory
	seen   sight
	nodes  []string
	now    time.Time

	recheckIn time.Duration
}

// tearDown takes a deleted target as far as it can go now. Every stage is safe to repeat.
func (r *targetReconciler) tearDown(ctx context.Context, object *metav1.PartialObjectMetadata) (recheckIn time.Duration, err error) {
	// Live, since each decision here turns on finalizers that we or the garbage collector have just changed.
	target, err := readWorkload(ctx, r.live, object)
	if err != nil || target == nil || !isHeld(target.PartialObjectMetadata) {
		return 0, err
	}
	all, err := r.teardownsOf(ctx, target.PartialObjectMetadata)
	if err != nil {
		return 0, err
	}
	if err := r.closeRecords(ctx, target.ref(), all, "the policy is gone or no longer selects the target"); err != nil {
		return 0, err
	}
	p := &pass{targetReconciler: r, target: target, memory: r.memories.of(target.ref()), now: time.Now()}
	p.open = slices.DeleteFunc(slices.Clone(all), p.memory.hasFinished)
	if len(p.open) > 0 {
		if err := p.advance(ctx, !slices.ContainsFunc(all, (*teardown).Exists)); err != nil {
			return 0, err
		}
	}
	if slices.ContainsFunc(p.open, func(t *teardown) bool { return !t.finished() }) {
		return p.recheckIn, nil
	}
	return 0, finalizer.Remove(ctx, r.client, target.PartialObjectMetadata, v1alpha1.FinalizerTeardown)
}

func (p *pass) advance(ctx context.Context, first bool) error {
	if err := p.look(ctx, first); err != nil {
		return err
	}
	if err := p.admit(ctx); err != nil {
		return err
	}
	ready, err := p.before(ctx)
	if err != nil {
		return err
	}
	if ready {
		if err := p.cascade(ctx); err != nil {
			return err
		}
		if err := p.after(ctx); err != nil {
			return err
		}
	}
	for _, t := range p.open {
		if err := t.Save(ctx); err != nil {
			return err
		}
		if t.finished() {
			p.memory.finished.Insert(t.Record.Name)
		}
		if err := p.Hooks.Sweep(ctx, t.Record); err != nil {
			return err
		}
	}
	return nil
}

// look reads the target's pods, and stores their nodes before any record counts on them.
func (p *pass) look(ctx context.Context, first bool) error {
	watch, err := p.pods.watch(p.target, p.waker(p.target.ref(), podDebounce))
	if err != nil {
		return err
	}
	if p.seen, err = watch.look(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(p.open, func(t *teardown) bool { return usesEachNode(t.spec) }) {
		return nil
	}
	mode := appendOnly
	if first {
		mode = dropDeleted
	}
	p.nodes, err = p.lists.extend(ctx, p.target.PartialObjectMetadata, p.seen.nodes, mode)
	return err
}
