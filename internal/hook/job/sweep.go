package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

var allJobs = client.HasLabels{v1alpha1.LabelSubjectUID}

// Sweep frees the slots and deletes the Jobs that the stored record no longer shows as running.
func (d *Driver) Sweep(ctx context.Context, rec *v1alpha1.Termination) error {
	open := map[driver.ActionKey]bool{}
	for i := range rec.Status.Actions {
		open[driver.ActionKeyOf(&rec.Status.Actions[i])] = rec.Status.Actions[i].Result.Open()
	}
	d.slots.retain(driver.RunKeyOf(rec), open)

	ofSubject := client.MatchingLabels{v1alpha1.LabelSubjectUID: string(rec.Spec.Subject.UID)}
	return d.eachJob(ctx, ofSubject, func(job *batchv1.Job, from origin) error {
		if from.PolicyUID != rec.Spec.PolicyRef.UID || showsRunning(rec, job) {
			return nil
		}
		return d.deleteUnlessRunning(ctx, job, from)
	})
}

func showsRunning(rec *v1alpha1.Termination, job *batchv1.Job) bool {
	return slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Job == job.Name && driver.InFlight(&a) })
}

// deleteUnlessRunning deletes the Job unless its record in the API server shows it as running. An
// attempt is stored before its Job exists, so this never hits a new one.
func (d *Driver) deleteUnlessRunning(ctx context.Context, job *batchv1.Job, from origin) error {
	expiresByItself := job.Spec.TTLSecondsAfterFinished != nil && job.Status.Failed > 0 && job.Status.Active == 0
	if job.DeletionTimestamp != nil || expiresByItself {
		return nil
	}
	var rec v1alpha1.Termination
	if err := d.cluster.Live.Get(ctx, from.record(), &rec); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the record of Job %s: %w", job.Name, err)
	}
	if showsRunning(&rec, job) {
		return nil
	}
	if err := d.delete(ctx, job); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}

func (d *Driver) delete(ctx context.Context, job *batchv1.Job) error {
	if StateOf(job) >= driver.Succeeded {
		return d.cluster.Cached.Delete(ctx, job, client.Preconditions{UID: &job.UID}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	}
	pods, err := d.podsOf(ctx, job.Namespace, job.Name)
	if err != nil {
		return err
	}
	return Kill(ctx, d.cluster.Live, d.cluster.Cached, []batchv1.Job{*job}, pods)
}

func (d *Driver) podsOf(ctx context.Context, namespace, job string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := d.cluster.Live.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{batchv1.JobNameLabel: job})
	return pods.Items, err
}

func (o origin) record() client.ObjectKey {
	return client.ObjectKey{Namespace: o.RecordNamespace, Name: o.RecordName}
}

// seedSlots counts the Jobs that an earlier leader left running, once.
func (d *Driver) seedSlots(ctx context.Context) error {
	d.seedMu.Lock()
	defer d.seedMu.Unlock()
	if d.seeded {
		return nil
	}
	err := d.eachJob(ctx, allJobs, func(job *batchv1.Job, from origin) error {
		if StateOf(job) < driver.Succeeded {
			run, action := driver.RunKey{Subject: from.Subject.UID, Policy: from.PolicyUID}, driver.ActionKey{Stage: from.Stage, Name: from.Hook, Node: from.Node}
			d.slots.occupy(job.Namespace, run, action, d.clock.Now())
		}
		return nil
	})
	d.seeded = err == nil
	return err
}

// RemoveOrphans frees the slots that nobody has asked about since then, and deletes the Jobs that no record shows as running.
func (d *Driver) RemoveOrphans(ctx context.Context, since time.Time) error {
	d.slots.expire(since)
	return d.eachJob(ctx, allJobs, func(job *batchv1.Job, from origin) error {
		var rec v1alpha1.Termination
		if d.cluster.Cached.Get(ctx, from.record(), &rec) == nil && showsRunning(&rec, job) {
			return nil
		}
		return d.deleteUnlessRunning(ctx, job, from)
	})
}

func (d *Driver) eachJob(ctx context.Context, selector client.ListOption, visit func(*batchv1.Job, origin) error) error {
	var jobs batchv1.JobList
	if err := d.cluster.Cached.List(ctx, &jobs, selector); err != nil {
		return fmt.Errorf("listing hooks' Jobs: %w", err)
	}
	var errs []error
	for i := range jobs.Items {
		if from, ok := originOf(&jobs.Items[i]); ok {
			errs = append(errs, visit(&jobs.Items[i], from))
		}
	}
	return errors.Join(errs...)
}

// MayRun reports whether a pod of the Job may be running, or may yet start.
// It reads the Job before its pods, since one that is gone or has ended makes no more.
func (d *Driver) MayRun(ctx context.Context, namespace, name string) (bool, error) {
	job, err := kubeclient.Find[batchv1.Job](ctx, d.cluster.Live, namespace, name)
	unfinished := job != nil && StateOf(job) < driver.Succeeded
	if err != nil || (unfinished && job.DeletionTimestamp == nil) {
		return true, err
	}
	pods, err := d.podsOf(ctx, namespace, name)
	if err != nil || (unfinished && MayMakePod(job, pods)) {
		return true, err
	}
	for i := range pods {
		if mayRun, err := d.podMayRun(ctx, &pods[i]); mayRun || err != nil {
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
