package driver

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/kubeclient"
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
	return kubeclient.NamespaceDeleted(ctx, c.Reader(), name)
}

// Reader reads from the cache and, on a miss, from the API server.
func (c Cluster) Reader() client.Reader { return kubeclient.Fallback{Reader: c.Cached, Live: c.Live} }
