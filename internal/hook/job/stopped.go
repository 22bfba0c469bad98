package job

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// MayRun reports whether a pod of the Job may be running, or may yet start.
// It reads the Job before its pods, since one that is gone or has ended makes no more.
func (d *Driver) MayRun(ctx context.Context, namespace, name string) (bool, error) {
	job, err := kubeclient.Find[batchv1.Job](ctx, d.cluster.Live, namespace, name)
	if err != nil || (job != nil && job.DeletionTimestamp == nil && StateOf(job) < driver.Succeeded) {
		return true, err
	}
	var pods corev1.PodList
	if err := d.cluster.Live.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{batchv1.JobNameLabel: name}); err != nil {
		return true, err
	}
	for i := range pods.Items {
		if mayRun, err := d.podMayRun(ctx, &pods.Items[i]); mayRun || err != nil {
			return true, err
		}
	}
	return false, nil
}

func (d *Driver) podMayRun(ctx context.Context, pod *corev1.Pod) (bool, error) {
	switch {
	case !kube.Ending(pod):
		return true, nil // Even one without a node may yet be given one.
	case kube.Exited(pod):
		return false, nil
	}
	node, err := kubeclient.Find[corev1.Node](ctx, d.cluster.Cached, "", pod.Spec.NodeName)
	return !kube.Stopped(kube.Stop{Node: kube.StateOfNode(node), GiveUpUnreachable: true}), err
}
