package hook

import (
	"cmp"
	"context"
	"io"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/await"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/hook/httpcall"
	"postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
)

// DefaultMaxJobs is the default of [Options.MaxJobs].
const DefaultMaxJobs = 40

// Options configure a [Runner].
type Options struct {
	// MaxJobs caps the hook Jobs that run at once. One namespace gets at most half.
	MaxJobs int
	Clock   clock.PassiveClock
}

// Runner starts, watches and stops the attempts of hooks. One serves all
// controllers. Calls for one record must not overlap.
type Runner struct {
	cluster  driver.Cluster
	clock    clock.PassiveClock
	attempts *driver.Attempts

	// jobs is also called by name, since Jobs alone outlive this process and have to be stopped and deleted.
	jobs  *job.Driver
	calls *httpcall.Driver
}

// NewRunner returns a Runner, and adds its garbage collection to the manager.
func NewRunner(mgr manager.Manager, core corev1client.CoreV1Interface, options Options) (*Runner, error) {
	logs := func(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error) {
		lines := int64(plan.MaxOutputBytes / 2)
		return core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, TailLines: &lines}).Stream(ctx)
	}
	r := newRunner(mgr.GetClient(), mgr.GetAPIReader(), logs, options)
	return r, mgr.Add(periodic.Loop{Sync: r.removeOrphans, Period: timing.HookRecheck, Failure: "Could not remove the Jobs of ended hooks"})
}

func newRunner(cached client.Client, live client.Reader, logs job.LogOpener, options Options) *Runner {
	cluster, attempts := driver.Cluster{Cached: cached, Live: live}, driver.NewAttempts()
	return &Runner{
		cluster: cluster, clock: options.Clock, attempts: attempts,
		jobs:  job.New(cluster, attempts, logs, options.Clock, cmp.Or(options.MaxJobs, DefaultMaxJobs)),
		calls: httpcall.New(cluster, attempts, options.Clock),
	}
}

// driverOf picks the driver for the hook's type.
func (r *Runner) driverOf(t driver.Task) driver.Driver {
	switch {
	case t.Hook.Job != nil:
		return r.jobs
	case t.Hook.HTTP != nil:
		return r.calls
	}
	return await.Driver{}
}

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

// removeOrphans removes what belongs to subjects that vanished without a Sweep.
func (r *Runner) removeOrphans(ctx context.Context) error {
	since := r.clock.Now().Add(-timing.HookLease)
	r.attempts.Expire(since)
	return r.jobs.RemoveOrphans(ctx, since)
}
