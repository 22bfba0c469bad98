package driver

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

// Cluster is how the engine and its drivers reach Kubernetes.
type Cluster struct {
	// Cached reads hook Jobs, records, Nodes and Namespace metadata from the cache, and writes.
	Cached client.Client
	Live   client.Reader
}

// NamespaceObstacle returns an obstacle if the task's namespace is terminating.
func (c Cluster) NamespaceObstacle(ctx context.Context, t Task) (*Obstacle, error) {
	if terminating, err := c.Terminating(ctx, t, t.Namespace); err != nil || !terminating {
		return nil, err
	}
	return Lasting("namespace %s is terminating, so nothing can start in it", t.Namespace), nil
}

// Terminating reports whether a namespace is being deleted or is gone.
func (c Cluster) Terminating(ctx context.Context, t Task, name string) (bool, error) {
	// The record's reason covers a cache that has yet to hear of the deletion.
	if t.Notice.Reason == notice.ReasonNamespaceDeletion && t.Notice.Namespace == name {
		return true, nil
	}
	namespace := kube.NamespaceMetadata()
	err := c.Get(ctx, client.ObjectKey{Name: name}, namespace)
	if client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading namespace %s: %w", name, err)
	}
	return err != nil || namespace.DeletionTimestamp != nil, nil
}

// Get reads from the cache and, on a miss, from the API server.
func (c Cluster) Get(ctx context.Context, key client.ObjectKey, into client.Object) error {
	if err := c.Cached.Get(ctx, key, into); !apierrors.IsNotFound(err) {
		return err
	}
	return c.Live.Get(ctx, key, into)
}
