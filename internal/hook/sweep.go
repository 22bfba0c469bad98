package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
)

// lease is how long a slot or a call outlasts the last Advance that asked about it.
const lease = 2 * time.Minute

// Sweep deletes the Jobs and cancels the calls that the stored record no longer
// shows as running. For a record that is gone, pass one with only its spec.
// What no Sweep reaches is removed within a few minutes.
func (r *Runner) Sweep(ctx context.Context, rec *v1alpha1.Termination) error {
	open, flying := map[actionKey]bool{}, map[attemptKey]bool{}
	for i := range rec.Status.Actions {
		a := &rec.Status.Actions[i]
		open[actionKeyOf(a)], flying[attemptKeyOf(a)] = a.Result.Open(), inFlight(a)
	}
	r.attempts.retain(keyOf(rec), flying)
	r.slots.retain(keyOf(rec), open)

	var jobs batchv1.JobList
	if err := r.cached.List(ctx, &jobs, client.MatchingLabels{v1alpha1.LabelSubjectUID: string(rec.Spec.Subject.UID)}); err != nil {
		return fmt.Errorf("listing hooks' Jobs: %w", err)
	}
	var errs []error
	for i := range jobs.Items {
		job := &jobs.Items[i]
		if from, ok := originOf(job); ok && from.PolicyUID == rec.Spec.PolicyRef.UID && !shows(rec, job) {
			errs = append(errs, r.reap(ctx, job, from))
		}
	}
	return errors.Join(errs...)
}

func shows(rec *v1alpha1.Termination, job *batchv1.Job) bool {
	return slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Job == job.Name && inFlight(&a) })
}

// reap deletes the Job unless its record, read live, shows it as running. An
// attempt is stored before its Job exists, so this never hits a new one.
func (r *Runner) reap(ctx context.Context, job *batchv1.Job, from origin) error {
	if job.DeletionTimestamp != nil {
		return nil
	}
	var rec v1alpha1.Termination
	if err := r.live.Get(ctx, from.record(), &rec); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the record of Job %s: %w", job.Name, err)
	}
	if shows(&rec, job) {
		return nil
	}
	err := r.cached.Delete(ctx, job, client.Preconditions{UID: &job.UID}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

func (o origin) record() client.ObjectKey {
	return client.ObjectKey{Namespace: o.RecordNamespace, Name: o.RecordName}
}

// seedSlots counts the Jobs that an earlier leader left running, once.
func (r *Runner) seedSlots(ctx context.Context) error {
	r.seedMu.Lock()
	defer r.seedMu.Unlock()
	if r.seeded {
		return nil
	}
	err := r.eachJob(ctx, func(job *batchv1.Job, from origin) error {
		if stateOf(job) < succeeded {
			run, action := runKey{from.Subject.UID, from.PolicyUID}, actionKey{from.Stage, from.Hook, from.Node}
			r.slots.occupy(job.Namespace, run, action, r.clock.Now())
		}
		return nil
	})
	r.seeded = err == nil
	return err
}

// keepHouse removes what belongs to subjects that vanished without a Sweep.
func (r *Runner) keepHouse(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.tidy(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not remove the Jobs of ended hooks")
		}
	}, idleRecheck)
	return nil
}

func (r *Runner) tidy(ctx context.Context) error {
	since := r.clock.Now().Add(-lease)
	r.attempts.expire(since)
	r.slots.expire(since)
	return r.eachJob(ctx, func(job *batchv1.Job, from origin) error {
		var rec v1alpha1.Termination
		if r.cached.Get(ctx, from.record(), &rec) == nil && shows(&rec, job) {
			return nil
		}
		return r.reap(ctx, job, from)
	})
}

func (r *Runner) eachJob(ctx context.Context, visit func(*batchv1.Job, origin) error) error {
	var jobs batchv1.JobList
	if err := r.cached.List(ctx, &jobs, client.HasLabels{v1alpha1.LabelSubjectUID}); err != nil {
		return fmt.Errorf("listing hooks' Jobs: %w", err)
	}
	var errs []error
	for i := range jobs.Items {
		if from, ok := originOf(&jobs.Items[i]); ok {
			errs = append(errs, visit(&jobs.Items[i], from))
		}
	}
	return errors.Join(errs...)
}
