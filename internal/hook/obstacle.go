package hook

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

// obstacle says why a task whose attempt is in this state can never succeed, or returns "".
func (r *Runner) obstacle(ctx context.Context, t task, current state) (string, error) {
	switch {
	case current == succeeded:
		return "", nil
	case t.hook.Job == nil && current != failed:
		// A receiver may outlast the start of its namespace's deletion, so it gets one call.
		return "", nil
	case t.hook.Job == nil:
		return r.namespaceObstacle(ctx, t)
	case current == running:
		return r.nodeObstacle(ctx, t)
	}
	for _, check := range []func(context.Context, task) (string, error){r.namespaceObstacle, r.nodeObstacle, r.volumeObstacle} {
		if why, err := check(ctx, t); why != "" || err != nil {
			return why, err
		}
	}
	return "", nil
}

func (r *Runner) namespaceObstacle(ctx context.Context, t task) (string, error) {
	namespace := kube.NamespaceMetadata()
	err := r.getSurely(ctx, client.ObjectKey{Name: t.Namespace}, namespace)
	if client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("reading namespace %s: %w", t.Namespace, err)
	}
	// The record's reason covers a cache that has yet to hear of the deletion.
	ownNamespaceGoes := t.Notice.Reason == notice.ReasonNamespaceDeletion && t.Notice.Namespace == t.Namespace
	if err != nil || namespace.DeletionTimestamp != nil || ownNamespaceGoes {
		return fmt.Sprintf("namespace %s is terminating, so nothing can start in it", t.Namespace), nil
	}
	return "", nil
}

func (r *Runner) nodeObstacle(ctx context.Context, t task) (string, error) {
	if t.node == "" {
		if t.placed(v1alpha1.SameNode) {
			return "the pod was never given a node", nil
		}
		return "", nil
	}
	var node corev1.Node
	switch err := r.getSurely(ctx, client.ObjectKey{Name: t.node}, &node); {
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("node %s was deleted", t.node), nil
	case err != nil:
		return "", fmt.Errorf("reading node %s: %w", t.node, err)
	case kube.OutOfService(&node) && !t.placed(v1alpha1.EachNode): // It keeps what was installed, so it has to show as not cleaned.
		return fmt.Sprintf("node %s is out of service", t.node), nil
	}
	return "", nil
}

func (r *Runner) volumeObstacle(ctx context.Context, t task) (string, error) {
	volumes, err := podVolumes(t)
	if err != nil {
		return err.Error(), nil
	}
	for _, volume := range volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		var claim corev1.PersistentVolumeClaim
		name := volume.PersistentVolumeClaim.ClaimName
		switch err := r.live.Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, &claim); {
		case apierrors.IsNotFound(err):
			return fmt.Sprintf("claim %s was deleted", name), nil
		case err != nil:
			return "", fmt.Errorf("reading claim %s: %w", name, err)
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("claim %s is being deleted, so no new pod can mount it", name), nil
		}
	}
	return "", nil
}

// getSurely reads from the cache, but takes only the API server's word for an absence.
func (r *Runner) getSurely(ctx context.Context, key client.ObjectKey, into client.Object) error {
	if err := r.cached.Get(ctx, key, into); !apierrors.IsNotFound(err) {
		return err
	}
	return r.live.Get(ctx, key, into)
}
