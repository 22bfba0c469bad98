package hook

import (
	"context"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/wire/timing"
)

// Sweep deletes the Jobs and cancels the calls that the stored record no longer
// shows as running. For a record that is gone, pass one with only its spec.
// What no Sweep reaches is removed within a few minutes.
func (r *Runner) Sweep(ctx context.Context, rec *v1alpha1.Termination) error {
	isInFlight := map[driver.AttemptKey]bool{}
	for i := range rec.Status.Actions {
		a := &rec.Status.Actions[i]
		isInFlight[driver.AttemptKeyOf(a)] = driver.InFlight(a)
	}
	r.attempts.Retain(driver.RunKeyOf(rec), isInFlight)
	return r.jobs.Sweep(ctx, rec)
}

// collectGarbage removes what belongs to subjects that vanished without a Sweep.
func (r *Runner) collectGarbage(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.removeOrphans(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not remove the Jobs of ended hooks")
		}
	}, timing.HookRecheck)
	return nil
}

func (r *Runner) removeOrphans(ctx context.Context) error {
	since := r.clock.Now().Add(-timing.HookLease)
	r.attempts.Expire(since)
	return r.jobs.RemoveOrphans(ctx, since)
}
