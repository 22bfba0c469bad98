package job

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// Obstacle implements [driver.Driver].
func (d *Driver) Obstacle(ctx context.Context, t driver.Task, current driver.State) (*driver.Obstacle, error) {
	type check = func(context.Context, driver.Task) (*driver.Obstacle, error)
	checks := []check{d.cluster.NamespaceObstacle, d.nodeObstacle, d.successorObstacle, d.volumeObstacle}
	switch current {
	case driver.Succeeded:
		return nil, nil
	case driver.Running:
		checks = []check{d.nodeObstacle, d.successorObstacle}
	}
	for _, check := range checks {
		if found, err := check(ctx, t); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func (d *Driver) nodeObstacle(ctx context.Context, t driver.Task) (*driver.Obstacle, error) {
	name, pinned := nodeOf(t)
	if name == "" {
		if pinned {
			return &driver.Obstacle{Why: "the pod was never given a node", Needless: true}, nil
		}
		return nil, nil
	}
	var node corev1.Node
	switch err := d.cluster.Reader().Get(ctx, client.ObjectKey{Name: name}, &node); {
	case apierrors.IsNotFound(err):
		return driver.Lasting("node %s was deleted", name), nil
	case err != nil:
		return nil, fmt.Errorf("reading node %s: %w", name, err)
	case kube.OutOfService(&node) && !driver.IsPlaced(t.Hook, v1alpha1.EachNode): // It may come back within the timeout, with what was installed.
		return driver.Lasting("node %s is out of service", name), nil
	}
	return nil, nil
}

// successorObstacle is for a pod without our finalizer, whose StatefulSet does not wait for its cleanup.
func (d *Driver) successorObstacle(ctx context.Context, t driver.Task) (*driver.Obstacle, error) {
	if !t.Record.Status.NoFinalizer || len(t.Hook.Job.PodVolumes) == 0 {
		return nil, nil
	}
	subject := t.Record.Spec.Subject
	pod, err := kubeclient.Find[corev1.Pod](ctx, d.cluster.Live, subject.Namespace, subject.Name)
	if err != nil {
		return nil, fmt.Errorf("looking for a successor of pod %s: %w", subject.Name, err)
	}
	if pod == nil || pod.UID == subject.UID {
		return nil, nil
	}
	return driver.Lasting("the pod was deleted before it had its finalizer, and its successor has the volumes now"), nil
}

func (d *Driver) volumeObstacle(ctx context.Context, t driver.Task) (*driver.Obstacle, error) {
	volumes, unfit := podVolumes(t)
	if unfit != nil {
		return &driver.Obstacle{Why: unfit.Error(), Fixable: true}, nil
	}
	for _, volume := range volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		var claim corev1.PersistentVolumeClaim
		name := volume.PersistentVolumeClaim.ClaimName
		switch err := d.cluster.Live.Get(ctx, client.ObjectKey{Namespace: t.Namespace, Name: name}, &claim); {
		case apierrors.IsNotFound(err):
			return driver.Lasting("claim %s was deleted", name), nil
		case err != nil:
			return nil, fmt.Errorf("reading claim %s: %w", name, err)
		case claim.DeletionTimestamp != nil:
			return driver.Lasting("claim %s is being deleted, so no new pod can mount it", name), nil
		}
	}
	return nil, nil
}
