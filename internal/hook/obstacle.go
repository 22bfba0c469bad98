package hook

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/notice"
)

// obstacle is why a hook that matches its notice does not run.
type obstacle struct {
	why string
	// needless means that there is nothing for the hook to do.
	needless bool
	// fixable means that a person could clear it away and retry.
	fixable bool
}

func lasting(format string, args ...any) *obstacle {
	return &obstacle{why: fmt.Sprintf(format, args...)}
}

// block ends the action for an obstacle.
func (t task) block(a *v1alpha1.Action, o obstacle, now time.Time) {
	if a.Failures > 0 && a.Message != "" {
		o.why += "; before that, " + a.Message
	}
	if o.needless {
		drop(a, o.why, now)
		return
	}
	end(a, v1alpha1.ResultMissed, o.why, now)
	a.Holds, a.Retry = o.fixable && t.mayHold(), clip(t.Retry)
}

// obstacle finds why a task whose attempt is in this state cannot succeed, or returns nil.
func (r *Runner) obstacle(ctx context.Context, t task, current state) (*obstacle, error) {
	type check = func(context.Context, task) (*obstacle, error)
	checks := []check{r.namespaceObstacle, r.nodeObstacle, r.successorObstacle, r.volumeObstacle}
	switch {
	case current == succeeded:
		return nil, nil
	case t.hook.Job == nil && current != failed:
		// A receiver may outlast the start of its namespace's deletion, so it gets one call.
		return nil, nil
	case t.hook.Job == nil:
		checks = []check{r.namespaceObstacle}
	case current == running:
		checks = []check{r.nodeObstacle, r.successorObstacle}
	}
	for _, check := range checks {
		if found, err := check(ctx, t); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func (r *Runner) namespaceObstacle(ctx context.Context, t task) (*obstacle, error) {
	if terminating, err := r.terminating(ctx, t, t.Namespace); err != nil || !terminating {
		return nil, err
	}
	return lasting("namespace %s is terminating, so nothing can start in it", t.Namespace), nil
}

// terminating reports whether a namespace is being deleted or is gone.
func (r *Runner) terminating(ctx context.Context, t task, name string) (bool, error) {
	// The record's reason covers a cache that has yet to hear of the deletion.
	if t.Notice.Reason == notice.ReasonNamespaceDeletion && t.Notice.Namespace == name {
		return true, nil
	}
	namespace := kube.NamespaceMetadata()
	err := r.getSurely(ctx, client.ObjectKey{Name: name}, namespace)
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return err != nil || namespace.DeletionTimestamp != nil, nil
}

func (r *Runner) nodeObstacle(ctx context.Context, t task) (*obstacle, error) {
	if t.node == "" {
		if t.placed(v1alpha1.SameNode) {
			return &obstacle{why: "the pod was never given a node", needless: true}, nil
		}
		return nil, nil
	}
	var node corev1.Node
	switch err := r.getSurely(ctx, client.ObjectKey{Name: t.node}, &node); {
	case apierrors.IsNotFound(err):
		return lasting("node %s was deleted", t.node), nil
	case err != nil:
		return nil, fmt.Errorf("reading node %s: %w", t.node, err)
	case kube.OutOfService(&node) && !t.placed(v1alpha1.EachNode): // It may come back within the timeout, with what was installed.
		return lasting("node %s is out of service", t.node), nil
	}
	return nil, nil
}

// successorObstacle is for a pod without our finalizer, whose StatefulSet does not wait for its cleanup.
func (r *Runner) successorObstacle(ctx context.Context, t task) (*obstacle, error) {
	if !t.Record.Status.NoFinalizer || len(t.hook.Job.PodVolumes) == 0 {
		return nil, nil
	}
	subject := t.Record.Spec.Subject
	pod, err := kubeclient.Find[corev1.Pod](ctx, r.live, subject.Namespace, subject.Name)
	if err != nil {
		return nil, fmt.Errorf("looking for a successor of pod %s: %w", subject.Name, err)
	}
	if pod == nil || pod.UID == subject.UID {
		return nil, nil
	}
	return lasting("the pod was deleted before it had its finalizer, and its successor has the volumes now"), nil
}

func (r *Runner) volumeObstacle(ctx context.Context, t task) (*obstacle, error) {
	volumes, unfit := podVolumes(t)
	if unfit != nil {
		return &obstacle{why: unfit.Error(), fixable: true}, nil
	}
	for _, volume := range volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		var claim corev1.PersistentVolumeClaim
		name := volume.PersistentVolumeClaim.ClaimName
		switch err := r.live.Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, &claim); {
		case apierrors.IsNotFound(err):
			return lasting("claim %s was deleted", name), nil
		case err != nil:
			return nil, fmt.Errorf("reading claim %s: %w", name, err)
		case claim.DeletionTimestamp != nil:
			return lasting("claim %s is being deleted, so no new pod can mount it", name), nil
		}
	}
	return nil, nil
}

// getSurely reads from the cache and, on a miss, from the API server.
func (r *Runner) getSurely(ctx context.Context, key client.ObjectKey, into client.Object) error {
	if err := r.cached.Get(ctx, key, into); !apierrors.IsNotFound(err) {
		return err
	}
	return r.live.Get(ctx, key, into)
}
