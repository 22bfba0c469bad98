package hook

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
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
	// cached reads hook Jobs, records, Nodes and Namespace metadata, and writes.
	cached client.Client
	live   client.Reader
	logs   logOpener
	clock  clock.PassiveClock

	attempts *attempts
	slots    *slots
	caller   *caller

	seedMu sync.Mutex
	seeded bool
}

type logOpener func(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error)

// NewRunner returns a Runner, and adds its housekeeping to the manager.
func NewRunner(mgr manager.Manager, options Options) (*Runner, error) {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a client for hooks' logs: %w", err)
	}
	logs := func(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error) {
		lines := int64(maxOutputBytes / 2)
		return core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container, TailLines: &lines}).Stream(ctx)
	}
	r := newRunner(mgr.GetClient(), mgr.GetAPIReader(), logs, options)
	if err := mgr.Add(manager.RunnableFunc(r.keepHouse)); err != nil {
		return nil, fmt.Errorf("adding the hooks' housekeeping: %w", err)
	}
	return r, nil
}

func newRunner(cached client.Client, live client.Reader, logs logOpener, options Options) *Runner {
	return &Runner{
		cached: cached, live: live, logs: logs, clock: options.Clock,
		attempts: newAttempts(),
		slots:    newSlots(cmp.Or(options.MaxJobs, DefaultMaxJobs)),
		caller:   newCaller(live),
	}
}
