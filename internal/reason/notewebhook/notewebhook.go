// Package notewebhook writes a delete note for each delete of a workload, and refuses none.
package notewebhook

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/review"
	"postlude.dev/postlude/internal/reason/deletenote"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/notice"
)

// Noter writes a note of the delete of a workload whose pods name a policy, or
// of a teardown's target. It admits every delete.
type Noter struct {
	Clock clock.PassiveClock
	Live  client.Reader
	Notes deletenote.Store
	// BeforeServiceCascade runs before a delete that will take a Service's EndpointSlices away.
	BeforeServiceCascade func(ctx context.Context, namespace, name string) error
}

// Handle implements [admission.Handler].
func (n Noter) Handle(ctx context.Context, request admission.Request) admission.Response {
	if err := n.note(ctx, request); err != nil {
		log.FromContext(ctx).Error(err, "Could not note a delete")
	}
	return admission.Allowed("")
}

func (n Noter) note(ctx context.Context, request admission.Request) error {
	object, err := review.Decode[metav1.PartialObjectMetadata](request.OldObject)
	if err != nil {
		return err
	}
	options, err := review.DeleteOptions(request)
	if err != nil || review.IsDryRun(request) || object.DeletionTimestamp != nil {
		return err
	}
	if object.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Service") {
		if cascadeOf(object, options) != metav1.DeletePropagationBackground {
			if err := n.BeforeServiceCascade(ctx, object.Namespace, object.Name); err != nil {
				log.FromContext(ctx).Error(err, "Could not publish a kept Service's stand-in")
			}
		}
		if !finalizer.Has(object, v1alpha1.FinalizerTeardown) {
			return nil
		}
	}
	// A note never rests on the request's body. Only a real object that is not yet deleted gets a note.
	stored := kube.Metadata(object.GroupVersionKind())
	if err := n.Live.Get(ctx, client.ObjectKeyFromObject(object), stored); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s %s: %w", object.Kind, object.Name, err)
	}
	if stored.UID == "" || stored.UID != object.UID || stored.DeletionTimestamp != nil {
		return nil
	}
	return n.Notes.Save(ctx, stored.UID, deletenote.Note{
		At:      n.Clock.Now(),
		Actor:   notice.CleanMessage(request.UserInfo.Username),
		Message: notice.CleanMessage(stored.Annotations[v1alpha1.AnnotationMessage]),
		Cascade: cascadeOf(object, options),
		Owner:   evidence.Controller(stored),
	})
}

// cascadeOf repeats the API server's rule: the request, then the object's finalizers, then the kind's default.
func cascadeOf(object *metav1.PartialObjectMetadata, options *metav1.DeleteOptions) metav1.DeletionPropagation {
	orphan := options.OrphanDependents //nolint:staticcheck // Old clients still send it, and it still orphans.
	switch {
	case orphan != nil && *orphan:
		return metav1.DeletePropagationOrphan
	case orphan != nil:
		return metav1.DeletePropagationBackground
	case options.PropagationPolicy != nil:
		return *options.PropagationPolicy
	case slices.Contains(object.Finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(object.Finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	if kind := object.GroupVersionKind().GroupKind().String(); kind == "Job.batch" || kind == "ReplicationController" {
		return metav1.DeletePropagationOrphan
	}
	return metav1.DeletePropagationBackground
}
