package job

import (
	"cmp"
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// Kill deletes hooks' pods and then their Jobs, so that each stays in the API for as long as its hook could run.
// It goes on past a failure, and returns the first. A hook's Job never replaces its pod.
func Kill(ctx context.Context, live client.Reader, writer client.Writer, jobs []batchv1.Job, pods []corev1.Pod) error {
	var first error
	for i := range pods {
		first = cmp.Or(first, killPod(ctx, live, writer, pods[i].DeepCopy()))
	}
	for i := range jobs {
		job := jobs[i].DeepCopy()
		if job.DeletionTimestamp != nil {
			continue
		}
		// A Job controller that lags could still make the pod. It shares its view of Jobs with the
		// garbage collector, so it has caught up by the time that a foreground delete has ended.
		propagation := metav1.DeletePropagationForeground
		if hasPod(job, pods) {
			propagation = metav1.DeletePropagationBackground
		}
		err := writer.Delete(ctx, job, client.Preconditions{UID: &job.UID}, client.PropagationPolicy(propagation))
		first = cmp.Or(first, client.IgnoreNotFound(err))
	}
	return first
}

// killPod deletes exactly the version that was read, which the garbage collector does not. The API server gives no
// grace to a pod that it finds without a node, even in its own stale cache, and keeps to that when the pod turns out
// to have one. The pod would then leave the API while its kubelet had yet to start it.
func killPod(ctx context.Context, live client.Reader, writer client.Writer, pod *corev1.Pod) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if pod == nil || pod.DeletionTimestamp != nil {
			return nil
		}
		unchanged := client.Preconditions{UID: new(pod.UID), ResourceVersion: new(pod.ResourceVersion)}
		err := client.IgnoreNotFound(writer.Delete(ctx, pod, unchanged, client.GracePeriodSeconds(killAtOnce)))
		if !apierrors.IsConflict(err) {
			return err
		}
		var readErr error
		pod, readErr = kubeclient.FindSame(ctx, live, pod)
		return cmp.Or(readErr, err)
	})
}

// MayMakePod reports whether a Job that has none of these pods could yet get one.
func MayMakePod(job *batchv1.Job, pods []corev1.Pod) bool {
	return !hasPod(job, pods) && (job.DeletionTimestamp == nil || finalizer.Has(job, metav1.FinalizerDeleteDependents))
}

func hasPod(job *batchv1.Job, pods []corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return metav1.IsControlledBy(&pod, job) })
}
