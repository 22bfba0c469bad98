// Package job is the driver of hooks that run as a Job, one for each attempt.
package job

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/timing"
)

const (
	// startingRecheck is how often we look for the reason why a Job's pod does not start.
	startingRecheck = 3 * time.Second
	// startingGrace is how long a pod may take to start before we ask why.
	startingGrace = 2 * time.Second
	logTimeout    = 3 * time.Second
)

// LogOpener opens the end of a container's log.
type LogOpener func(ctx context.Context, pod *corev1.Pod, container string) (io.ReadCloser, error)

// Driver creates, observes and deletes the Jobs of hooks.
type Driver struct {
	cluster  driver.Cluster
	attempts *driver.Attempts
	logs     LogOpener
	clock    clock.PassiveClock
	slots    *slots

	claimRechecks flowcontrol.PassiveRateLimiter

	seedMu sync.Mutex
	seeded bool
}

// New returns a driver that runs at most maxJobs at once.
func New(cluster driver.Cluster, attempts *driver.Attempts, logs LogOpener, clk clock.PassiveClock, maxJobs int) *Driver {
	return &Driver{
		cluster: cluster, attempts: attempts, logs: logs, clock: clk, slots: newSlots(maxJobs),
		claimRechecks: flowcontrol.NewTokenBucketPassiveRateLimiterWithClock(claimRechecksPerSecond, claimRechecksAtOnce, clk),
	}
}

// Reserve implements [driver.Driver]. It takes a slot, and names the Job in the action.
func (d *Driver) Reserve(ctx context.Context, t driver.Task, a *v1alpha1.Action, now time.Time) (granted bool, err error) {
	if err := d.seedSlots(ctx); err != nil {
		return false, err
	}
	if granted = d.slots.request(t.Namespace, driver.RunKeyOf(t.Record), driver.ActionKeyOf(a), t.Wake, now); granted {
		a.Job = t.AttemptName(a.Attempts + 1)
	}
	return granted, nil
}

// FreeSlot gives up the action's slot or its place in the queue, if it has either.
func (d *Driver) FreeSlot(rec *v1alpha1.Termination, a *v1alpha1.Action) {
	d.slots.release(driver.RunKeyOf(rec), driver.ActionKeyOf(a))
}

// SlotsInUse counts the slots that are taken.
func (d *Driver) SlotsInUse() int {
	d.slots.mu.Lock()
	defer d.slots.mu.Unlock()
	return d.slots.used
}

// RecheckIn implements [driver.Driver]. Jobs are watched, but their pods and events are not.
func (*Driver) RecheckIn(current driver.State) time.Duration {
	if current < driver.Running {
		return startingRecheck
	}
	return timing.HookRecheck
}

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, t driver.Task, a *v1alpha1.Action) {
	now := d.clock.Now()
	d.slots.occupy(t.Namespace, driver.RunKeyOf(t.Record), driver.ActionKeyOf(a), now)
	result := driver.Outcome{State: driver.Starting}
	job, err := buildJob(t, a, now)
	if err != nil {
		result = driver.Failure("its podTemplate cannot be used: %v", err)
	} else if err := d.cluster.Cached.Create(ctx, job); client.IgnoreAlreadyExists(err) != nil {
		result = driver.Failure("its Job could not be created: %v", err)
		if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && !apierrors.IsNotFound(err) {
			result.State = driver.Unsent // It may even exist, so the same name is tried again.
		}
	}
	d.attempts.Put(driver.RunKeyOf(t.Record), driver.AttemptKeyOf(a), result, nil, now)
	if result.State == driver.Failed {
		t.Wake()
	}
}

// Observe implements [driver.Driver].
func (d *Driver) Observe(ctx context.Context, t driver.Task, a *v1alpha1.Action, now time.Time) (driver.Outcome, error) {
	run, key := driver.RunKeyOf(t.Record), driver.AttemptKeyOf(a)
	known := d.attempts.Get(run, key, now)
	var job batchv1.Job
	name := t.AttemptName(a.Attempts)
	switch err := d.cluster.Reader().Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, &job); {
	case apierrors.IsNotFound(err) && known.State == driver.Starting:
		return driver.Failure("its Job %s was deleted before it finished", name), nil
	case apierrors.IsNotFound(err):
		return known, nil
	case err != nil:
		return driver.Outcome{}, fmt.Errorf("reading Job %s: %w", name, err)
	}
	d.attempts.Put(run, key, driver.Outcome{State: driver.Starting}, nil, now)
	current := StateOf(&job)
	if current < driver.Succeeded {
		d.slots.occupy(t.Namespace, run, key.ActionKey, now)
	}
	young := now.Sub(job.CreationTimestamp.Time) < startingGrace
	if !driver.Overdue(a, now) && (current == driver.Running || (current == driver.Starting && young)) {
		return driver.Outcome{State: current}, nil
	}
	return d.inspect(ctx, t, &job, driver.Overdue(a, now))
}

// inspect asks the Job's pod and events how it ended, or why it has not begun.
func (d *Driver) inspect(ctx context.Context, t driver.Task, job *batchv1.Job, last bool) (driver.Outcome, error) {
	var pods corev1.PodList
	err := d.cluster.Live.List(ctx, &pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})
	if err != nil {
		return driver.Outcome{}, fmt.Errorf("listing the pods of Job %s: %w", job.Name, err)
	}
	seen := inspection{job: job}
	var involved metav1.Object = job
	if len(pods.Items) > 0 {
		seen.pod, involved = &pods.Items[0], &pods.Items[0]
	}
	if StateOf(job) == driver.Starting {
		if seen.warning, err = d.latestWarning(ctx, involved); err != nil {
			return driver.Outcome{}, err
		}
		node, _ := nodeOf(t)
		seen.unreachable = d.unreachable(ctx, node)
	}
	result := seen.toOutcome()
	if c := seen.container(); c != nil && (last || result.State >= driver.Succeeded) {
		result.Output = d.output(ctx, seen.pod, c)
	}
	return result, nil
}

func (d *Driver) latestWarning(ctx context.Context, involved metav1.Object) (string, error) {
	var events corev1.EventList
	fields := client.MatchingFields{"involvedObject.uid": string(involved.GetUID())}
	if err := d.cluster.Live.List(ctx, &events, client.InNamespace(involved.GetNamespace()), fields); err != nil {
		return "", fmt.Errorf("listing the events of %s: %w", involved.GetName(), err)
	}
	var latest corev1.Event
	for _, event := range events.Items {
		if event.Type == corev1.EventTypeWarning && !event.LastTimestamp.Before(&latest.LastTimestamp) {
			latest = event
		}
	}
	return latest.Message, nil
}

// unreachable returns the node's name if its kubelet has stopped reporting.
func (d *Driver) unreachable(ctx context.Context, name string) string {
	var node corev1.Node
	if name == "" || d.cluster.Cached.Get(ctx, client.ObjectKey{Name: name}, &node) != nil || !kube.Unreachable(&node) {
		return ""
	}
	return name
}

// output returns the tail of the container's log, or failing that its termination message.
func (d *Driver) output(ctx context.Context, pod *corev1.Pod, c *corev1.ContainerStatus) string {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	log, err := d.logs(ctx, pod, c.Name)
	if err != nil {
		return text.Head(ptr.Deref(c.State.Terminated, corev1.ContainerStateTerminated{}).Message, record.MaxMessageBytes)
	}
	defer log.Close()
	return driver.ReadOutput(log)
}
