package hook

import (
	"cmp"
	"context"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/hook/httpcall"
	"postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/wire/plan"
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
func NewRunner(mgr manager.Manager, options Options) (*Runner, error) {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a client for hooks' logs: %w", err)
	}
	logs := func(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error) {
		lines := int64(plan.MaxOutputBytes / 2)
		return core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, TailLines: &lines}).Stream(ctx)
	}
	r := newRunner(mgr.GetClient(), mgr.GetAPIReader(), logs, options)
	if err := mgr.Add(manager.RunnableFunc(r.collectGarbage)); err != nil {
		return nil, fmt.Errorf("adding the hooks' garbage collection: %w", err)
	}
	return r, nil
}

func newRunner(cached client.Client, live client.Reader, logs job.LogOpener, options Options) *Runner {
	cluster, attempts := driver.Cluster{Cached: cached, Live: live}, driver.NewAttempts()
	return &Runner{
		cluster: cluster, clock: options.Clock, attempts: attempts,
		jobs:  job.New(cluster, attempts, logs, options.Clock, cmp.Or(options.MaxJobs, DefaultMaxJobs)),
		calls: httpcall.New(cluster, attempts, options.Clock),
	}
}

// driverOf is the one place that tells the types of hook apart.
func (r *Runner) driverOf(t driver.Task) driver.Driver {
	if t.Hook.Job != nil {
		return r.jobs
	}
	return r.calls
}
