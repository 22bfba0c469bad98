package teardown

import (
	"context"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/teardown/decide"
)

// A target's marker is a ControllerRevision that the target owns, and that nothing
// else uses. The garbage collector treats it as it treats the pods, so it shows the
// cascade of a delete that we did not see, whatever has become of the pods since:
// a background delete leaves it as it is, a foreground delete removes it, and an
// orphan delete removes its owner reference.

const (
	// markerLabel is the value of [v1alpha1.LabelState] on a marker.
	markerLabel = "marker"
	// markerSubject is the annotation that names a marker's target. Its data stays empty: the
	// API server compares that byte by byte, and refuses the garbage collector's patch if that reorders it.
	markerSubject = "postlude.dev/marks"
)

func findMarker(ctx context.Context, c client.Reader, target metawatch.Ref) (*appsv1.ControllerRevision, error) {
	return kubeclient.Find[appsv1.ControllerRevision](ctx, c, target.Namespace, markerName(target))
}

func markerName(target metawatch.Ref) string { return "postlude-marker-" + target.Digest() }

// subjectOfMarker returns the zero value for any other object.
func subjectOfMarker(marker *appsv1.ControllerRevision) (subject v1alpha1.Subject) {
	if marker.Labels[v1alpha1.LabelState] != markerLabel || json.Unmarshal([]byte(marker.Annotations[markerSubject]), &subject) != nil {
		return v1alpha1.Subject{}
	}
	return subject
}

// stateOfMarker takes nil for a marker that is missing.
func stateOfMarker(marker *appsv1.ControllerRevision, target types.UID, wasMarked bool) decide.MarkerState {
	switch {
	case marker == nil && wasMarked:
		return decide.MarkerCollected
	case marker == nil || subjectOfMarker(marker).UID != target:
		return decide.NoMarker
	case isOwnedBy(marker, target):
		return decide.MarkerOwned
	}
	return decide.MarkerOrphaned
}

// mark creates the marker of a target that is not deleted, and reports whether it has one.
func (r *Reconciler) mark(ctx context.Context, target *metav1.PartialObjectMetadata, wasMarked bool) (marked bool, err error) {
	ref := metawatch.RefOf(target)
	for _, reader := range []client.Reader{r.client, r.live} {
		marker, err := findMarker(ctx, reader, ref)
		// The garbage collector cannot follow a reference to a version that is no longer served.
		if err != nil || (stateOfMarker(marker, target.UID, false) == decide.MarkerOwned && subjectOfMarker(marker) == subjectOf(target)) {
			return err == nil || wasMarked, err
		}
	}
	// The cache may have yet to show a delete, whose effect on the marker must not be undone.
	if w, err := readWorkload(ctx, r.live, target); err != nil || w == nil || w.DeletionTimestamp != nil {
		return wasMarked, err
	}
	if err := r.unmark(ctx, r.live, ref); err != nil {
		return false, err
	}
	data, err := json.Marshal(subjectOf(target))
	if err != nil {
		return false, err
	}
	err = r.client.Create(ctx, &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: ref.Namespace, Name: markerName(ref), Labels: map[string]string{v1alpha1.LabelState: markerLabel},
			Annotations:     map[string]string{markerSubject: string(data)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: target.APIVersion, Kind: target.Kind, Name: target.Name, UID: target.UID}},
		},
		Data: runtime.RawExtension{Raw: []byte("{}")},
	})
	if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return false, fmt.Errorf("creating the marker of %s: %w", ref, err)
	}
	return err == nil, nil
}

func (r *Reconciler) unmark(ctx context.Context, reader client.Reader, target metawatch.Ref) error {
	marker, err := findMarker(ctx, reader, target)
	if err != nil || marker == nil {
		return err
	}
	if err := r.client.Delete(ctx, marker, client.Preconditions{UID: &marker.UID}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the marker of %s: %w", target, err)
	}
	return nil
}
