package hook

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

const (
	// startingGrace is how long a pod may take to start before we ask why.
	startingGrace = 2 * time.Second
	logTimeout    = 3 * time.Second
)

// createJob starts the action's attempt. The next Advance learns how that went.
func (r *Runner) createJob(ctx context.Context, t task, a *v1alpha1.Action) {
	now := r.clock.Now()
	r.slots.occupy(t.Namespace, keyOf(t.Record), actionKeyOf(a), now)
	result := outcome{state: starting}
	job, err := buildJob(t, a, now)
	if err != nil {
		result = failure("its podTemplate cannot be used: %v", err)
	} else if err := r.cached.Create(ctx, job); client.IgnoreAlreadyExists(err) != nil {
		result = failure("its Job could not be created: %v", err)
		if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && !apierrors.IsNotFound(err) {
			result.state = unsent // It may even exist, so the same name is tried again.
		}
	}
	r.attempts.put(keyOf(t.Record), attemptKeyOf(a), attempt{outcome: result, touched: now})
	if result.state == failed {
		t.Wake()
	}
}

// observe returns what is known of the action's attempt in flight.
func (r *Runner) observe(ctx context.Context, t task, a *v1alpha1.Action, now time.Time) (outcome, error) {
	run, key := keyOf(t.Record), attemptKeyOf(a)
	known := r.attempts.get(run, key, now)
	if t.hook.Job == nil {
		return known, nil
	}
	var job batchv1.Job
	name := t.jobName(a.Attempts)
	switch err := r.getSurely(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, &job); {
	case apierrors.IsNotFound(err) && known.state == starting:
		return failure("its Job %s was deleted before it finished", name), nil
	case apierrors.IsNotFound(err):
		return known, nil
	case err != nil:
		return outcome{}, fmt.Errorf("reading Job %s: %w", name, err)
	}
	r.attempts.put(run, key, attempt{outcome: outcome{state: starting}, touched: now})
	current := stateOf(&job)
	if current < succeeded {
		r.slots.occupy(t.Namespace, run, key.actionKey, now)
	}
	young := now.Sub(job.CreationTimestamp.Time) < startingGrace
	if !overdue(a, now) && (current == running || (current == starting && young)) {
		return outcome{state: current}, nil
	}
	return r.inspect(ctx, t, &job, overdue(a, now))
}

// inspect asks the Job's pod and events how it ended, or why it has not begun.
func (r *Runner) inspect(ctx context.Context, t task, job *batchv1.Job, last bool) (outcome, error) {
	var pods corev1.PodList
	err := r.live.List(ctx, &pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})
	if err != nil {
		return outcome{}, fmt.Errorf("listing the pods of Job %s: %w", job.Name, err)
	}
	seen := sighting{job: job}
	var involved metav1.Object = job
	if len(pods.Items) > 0 {
		seen.pod, involved = &pods.Items[0], &pods.Items[0]
	}
	if stateOf(job) == starting {
		if seen.warning, err = r.latestWarning(ctx, involved); err != nil {
			return outcome{}, err
		}
		seen.unreachable = r.unreachable(ctx, t.node)
	}
	result := seen.outcome()
	if c := seen.container(); c != nil && (last || result.state >= succeeded) {
		result.output = r.output(ctx, seen.pod, c)
	}
	return result, nil
}

func (r *Runner) latestWarning(ctx context.Context, involved metav1.Object) (string, error) {
	var events corev1.EventList
	fields := client.MatchingFields{"involvedObject.uid": string(involved.GetUID())}
	if err := r.live.List(ctx, &events, client.InNamespace(involved.GetNamespace()), fields); err != nil {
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
func (r *Runner) unreachable(ctx context.Context, name string) string {
	var node corev1.Node
	if name == "" || r.cached.Get(ctx, client.ObjectKey{Name: name}, &node) != nil || !kube.Unreachable(&node) {
		return ""
	}
	return name
}

// output returns the tail of the container's log, or failing that its termination message.
func (r *Runner) output(ctx context.Context, pod *corev1.Pod, c *corev1.ContainerStatus) string {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	log, err := r.logs(ctx, pod, c.Name)
	if err != nil {
		return clip(ptr.Deref(c.State.Terminated, corev1.ContainerStateTerminated{}).Message)
	}
	defer log.Close()
	return tailOf(log)
}
