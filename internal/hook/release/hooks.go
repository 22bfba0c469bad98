package release

import (
	"cmp"
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/timing"
)

// controllerLag is how long a running controller may take to see the annotation. Until then it may start a hook.
const controllerLag = 3 * time.Second

// stopHooks kills the object's hooks, and says what has to happen before its finalizers may
// be removed, or returns "". waits is false once the controller has let the object go.
//
// A failed request is waited out like a running hook. It may pass, and a running
// controller does the same work with rights of its own.
func (r Releaser) stopHooks(ctx context.Context, rel *progress, waits bool) string {
	// This comes first, so that a Job which is created meanwhile is listed below.
	var starting string
	if waits && !r.ControllerGone {
		starting = r.mayStart(ctx, rel)
	}
	var jobs batchv1.JobList
	var pods corev1.PodList
	hookNamespace := r.hookNamespace(ctx, rel)
	listErr := cmp.Or(r.listFor(ctx, rel.found, hookNamespace, &jobs), r.listFor(ctx, rel.found, hookNamespace, &pods))
	for i := range jobs.Items {
		rel.jobs.Insert(jobs.Items[i].Name)
	}
	killErr := job.Kill(ctx, r.Client, r.Client, jobs.Items, pods.Items)
	if !waits && !rel.preparing { // The controller does not keep a pod for its prepare hooks once it has been deleted.
		return ""
	}
	running := r.stillRunning(ctx, jobs.Items, pods.Items)
	switch {
	case running != "" && killErr != nil:
		return fmt.Sprintf("%s (%v)", running, killErr)
	case running == "" && listErr != nil && waits:
		return fmt.Sprintf("Postlude's controller to stop its hooks, since they cannot all be seen from here: %v", listErr)
	}
	return cmp.Or(running, starting)
}

// hookNamespace says where a pod's hooks run. It returns "" if that could be anywhere, as under a cluster policy whose record is not at hand.
func (r Releaser) hookNamespace(ctx context.Context, rel *progress) string {
	if !binding.IsCluster(binding.SelectedBy(rel.found)) {
		return rel.found.Namespace
	}
	for _, rec := range r.recordsOf(ctx, rel) {
		if rec.Spec.Container == "" {
			return record.HookNamespace(&rec)
		}
	}
	return metav1.NamespaceAll
}

// listFor lists what is labelled with the subject's UID in a namespace. A teardown's hooks run in its policy's namespace,
// which can be any. Where the caller may not look everywhere, it gets the subject's own namespace and the error.
func (r Releaser) listFor(ctx context.Context, subject metav1.Object, namespace string, list client.ObjectList) error {
	label := client.MatchingLabels{v1alpha1.LabelSubjectUID: string(subject.GetUID())}
	var everywhereErr error
	if finalizer.Has(subject, v1alpha1.FinalizerTeardown) || namespace == metav1.NamespaceAll {
		if everywhereErr = r.Client.List(ctx, list, label); !apierrors.IsForbidden(everywhereErr) {
			return everywhereErr
		}
	}
	return cmp.Or(r.Client.List(ctx, list, label, client.InNamespace(cmp.Or(namespace, subject.GetNamespace()))), everywhereErr)
}

// mayStart says why a controller could yet create a Job for the object, or returns "".
func (r Releaser) mayStart(ctx context.Context, rel *progress) string {
	waited := r.Clock.Since(rel.givenUpAt)
	if waited < controllerLag {
		return "Postlude's controller, if it runs, to start no more hooks"
	}
	// The controller stores an attempt before it creates the Job, which admission can delay.
	for _, rec := range r.recordsOf(ctx, rel) {
		for _, action := range rec.Status.Actions {
			if action.Job != "" && !rel.jobs.Has(action.Job) && waited < timing.AdmissionTimeout {
				return fmt.Sprintf("Job %s, which Postlude's controller may be creating", action.Job)
			}
		}
	}
	return ""
}

func (r Releaser) recordsOf(ctx context.Context, rel *progress) []v1alpha1.Termination {
	var records v1alpha1.TerminationList
	_ = r.listFor(ctx, rel.found, rel.found.Namespace, &records) // A release must work without the records, and without their CRD.
	return records.Items
}

// stillRunning names a pod that has yet to stop or a Job that could yet start one, or returns "".
func (r Releaser) stillRunning(ctx context.Context, jobs []batchv1.Job, pods []corev1.Pod) string {
	for i := range pods {
		pod := &pods[i]
		awaited := fmt.Sprintf("hook pod %s/%s to stop", pod.Namespace, pod.Name)
		if pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil {
			return awaited // It could be scheduled at any moment.
		}
		if kube.Exited(pod) {
			continue
		}
		if node, err := kubeclient.Find[corev1.Node](ctx, r.Client, "", pod.Spec.NodeName); err != nil {
			return fmt.Sprintf("%s on node %s, which cannot be read to see whether it is reachable", awaited, pod.Spec.NodeName)
		} else if !kube.Stopped(kube.Stop{Node: kube.StateOfNode(node), GiveUpUnreachable: true}) {
			return awaited + " on node " + pod.Spec.NodeName
		}
	}
	for i := range jobs {
		if job.MayMakePod(&jobs[i], pods) {
			return fmt.Sprintf("Job %s/%s to go", jobs[i].Namespace, jobs[i].Name)
		}
	}
	return ""
}
