// Package uninstall releases every object that has one of Postlude's finalizers, once its webhooks and its controller are gone.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/hook/release"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
)

// controllerWait bounds the wait for the controller's pods. One on a lost node
// never goes, but its rights have gone with the Helm release.
const controllerWait = 45 * time.Second

// Uninstaller does the last part of `helm uninstall`.
type Uninstaller struct {
	// Client reads from the API server.
	Client          client.Client
	Clock           clock.Clock
	SystemNamespace string
	Grants          kube.Grants
}

// Run removes the finalizers first, since others wait for that, and then Postlude's bookkeeping.
// It leaves the CRDs, policies and records, and the CA that running pods trust.
func (u Uninstaller) Run(ctx context.Context) error {
	if err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, controllerWait, true, u.controllerGone); err != nil {
		log.FromContext(ctx).Info("Going on although the controller's pods were not seen to go", "cause", err.Error())
	}
	return errors.Join(
		u.releaseAll(ctx),
		u.closeRecords(ctx),
		// These are the Jobs of subjects that had no finalizer. One that has yet to start must not fire after a reinstall.
		u.deleteAll(ctx, batchv1.SchemeGroupVersion.WithKind("Job"), "", v1alpha1.LabelSubjectUID),
		u.deleteAll(ctx, discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), "", v1alpha1.LabelStandIn),
		u.deleteAll(ctx, corev1.SchemeGroupVersion.WithKind("ConfigMap"), u.SystemNamespace, v1alpha1.LabelState),
		u.deleteAll(ctx, appsv1.SchemeGroupVersion.WithKind("ControllerRevision"), "", v1alpha1.LabelState),
	)
}

func (u Uninstaller) controllerGone(ctx context.Context) (bool, error) {
	var pods corev1.PodList
	err := u.Client.List(ctx, &pods, client.InNamespace(u.SystemNamespace),
		client.MatchingLabels{"app.kubernetes.io/name": "postlude", "app.kubernetes.io/component": "controller"})
	return err == nil && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return !kube.Finished(&pod) }), nil
}

func (u Uninstaller) releaseAll(ctx context.Context) error {
	objects, listErr := kubeclient.ListWithFinalizers(ctx, u.Client, u.Client.RESTMapper(), "", finalizer.Kinds(u.Grants))
	logger := log.FromContext(ctx)
	released, err := release.Releaser{
		Client: u.Client, Clock: u.Clock, Timeout: release.DefaultTimeout, ControllerGone: true,
		Waiting: func(object *metav1.PartialObjectMetadata, awaited string) {
			logger.Info("Waiting", "kind", object.Kind, "namespace", object.Namespace, "name", object.Name, "for", awaited)
		},
	}.Release(ctx, objects)
	for _, object := range released {
		logger.Info("Freed", "kind", object.Kind, "namespace", object.Namespace, "name", object.Name)
	}
	return errors.Join(listErr, err)
}

// noEvents announces nothing.
type noEvents struct{}

func (noEvents) Announce(_, _ *v1alpha1.Termination) {}

// closeRecords makes each unfinished record say that its cleanup was given up.
func (u Uninstaller) closeRecords(ctx context.Context) error {
	records := store.New(u.Client, u.Client, u.SystemNamespace, noEvents{}, u.Clock)
	var errs []error
	for next := ""; ; {
		var page v1alpha1.TerminationList
		if err := u.Client.List(ctx, &page, client.Limit(200), client.Continue(next)); err != nil {
			return errors.Join(append(errs, client.IgnoreNotFound(fmt.Errorf("listing records: %w", err)))...)
		}
		for i := range page.Items {
			if !page.Items[i].Status.Phase.Finished() {
				draft := records.Edit(&page.Items[i])
				giveUp(draft.Record, u.Clock.Now())
				if err := draft.Save(ctx); !kube.IsStale(err) {
					errs = append(errs, err)
				}
			}
		}
		if next = page.Continue; next == "" {
			return errors.Join(errs...)
		}
	}
}

func giveUp(rec *v1alpha1.Termination, now time.Time) {
	const why = "Postlude was uninstalled"
	hook.Abandon(rec, why, now)
	for i := range rec.Status.Actions {
		action := &rec.Status.Actions[i]
		action.Job = "" // Every hook's Job is deleted.
		if action.Result.Open() {
			action.Result, action.Message = v1alpha1.ResultUnknown, why
		}
	}
	if rec.Status.StopConfirmed == nil {
		rec.Status.StopConfirmed = new(false)
	}
	record.GiveUp(rec, why+" before the termination had finished", now)
}

func (u Uninstaller) deleteAll(ctx context.Context, kind schema.GroupVersionKind, namespace, label string) error {
	objects := kube.MetadataList(kind)
	errs := []error{u.Client.List(ctx, objects, client.InNamespace(namespace), client.HasLabels{label})}
	for _, object := range objects.Items {
		object.SetGroupVersionKind(kind)
		errs = append(errs, client.IgnoreNotFound(u.Client.Delete(ctx, &object, client.PropagationPolicy(metav1.DeletePropagationBackground))))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("removing each %s labelled %s: %w", kind.Kind, label, err)
	}
	return nil
}
