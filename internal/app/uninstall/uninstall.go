// Package uninstall releases every object that has one of Postlude's finalizers or is preparing, once its webhooks and its controller are gone.
package uninstall

import (
	"context"
	"errors"
	"fmt"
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
	"postlude.dev/postlude/internal/hook/release"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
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
		// These are the Jobs of subjects that had no finalizer. One that has yet to start must not fire after a reinstall.
		u.deleteAll(ctx, batchv1.SchemeGroupVersion.WithKind("Job"), "", v1alpha1.LabelSubjectUID),
		u.deleteAll(ctx, discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), "", v1alpha1.LabelStandIn),
		u.deleteAll(ctx, corev1.SchemeGroupVersion.WithKind("ConfigMap"), u.SystemNamespace, v1alpha1.LabelState),
		u.deleteAll(ctx, appsv1.SchemeGroupVersion.WithKind("ControllerRevision"), "", v1alpha1.LabelState),
	)
}

func (u Uninstaller) controllerGone(ctx context.Context) (bool, error) {
	runs, err := release.ControllerRuns(ctx, u.Client, u.SystemNamespace)
	return err == nil && !runs, nil
}

func (u Uninstaller) releaseAll(ctx context.Context) error {
	logger := log.FromContext(ctx)
	releaser := release.Releaser{
		Client: u.Client, Clock: u.Clock, Timeout: release.DefaultTimeout, ControllerGone: true,
		Waiting: func(object *metav1.PartialObjectMetadata, awaited string) {
			logger.Info("Waiting", "kind", object.Kind, "namespace", object.Namespace, "name", object.Name, "for", awaited)
		},
	}
	records, recordsErr := u.openRecords(ctx)
	objects, listErr := kubeclient.ListWithFinalizers(ctx, u.Client, u.Client.RESTMapper(), "", finalizer.Kinds(u.Grants))
	var podsErr error
	objects, releaser.Preparing, podsErr = release.AddPreparing(ctx, u.Client, "", records, objects)
	released, err := releaser.Release(ctx, objects)
	for _, object := range released {
		logger.Info("Freed", "kind", object.Kind, "namespace", object.Namespace, "name", object.Name)
	}
	return errors.Join(recordsErr, listErr, podsErr, err, releaser.CloseRecords(ctx, records), releaser.WakeOwners(ctx, ""), releaser.Unlabel(ctx, ""))
}

// openRecords lists the unfinished records. With an error, it still returns what it found.
func (u Uninstaller) openRecords(ctx context.Context) (open []*v1alpha1.Termination, err error) {
	err = kubeclient.EachPage(ctx, u.Client, &v1alpha1.TerminationList{}, func(page *v1alpha1.TerminationList) {
		for _, rec := range page.Items {
			if !rec.Status.Phase.Finished() {
				open = append(open, &rec)
			}
		}
	}, client.Limit(200))
	if client.IgnoreNotFound(err) != nil {
		return open, fmt.Errorf("listing records: %w", err)
	}
	return open, nil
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
