package evidence

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/deletenote"
)

// Lineage returns the owners that were recorded on the pod at its creation, and whether any record was made.
func Lineage(pod metav1.Object) (owners []v1alpha1.Owner, recorded bool) {
	if json.Unmarshal([]byte(pod.GetAnnotations()[v1alpha1.AnnotationOwners]), &owners) != nil || len(owners) > kube.MaxOwnerDepth {
		return nil, false
	}
	return owners, true
}

// Controller returns the object's controller, or nil.
func Controller(object metav1.Object) *v1alpha1.Owner {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		return ownerOf(*ref)
	}
	return nil
}

func ownerOf(ref metav1.OwnerReference) *v1alpha1.Owner {
	return &v1alpha1.Owner{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name, UID: ref.UID}
}

// Trace lists the owners of a new pod, nearest first, to be recorded on it: a
// background cascade removes them before it deletes the pod.
func (g Gatherer) Trace(ctx context.Context, pod *corev1.Pod) ([]v1alpha1.Owner, error) {
	owners, err := g.owners(ctx, pod, nil)
	traced := []v1alpha1.Owner{}
	for _, owner := range owners {
		traced = append(traced, owner.Owner)
	}
	return traced, err
}

// owners follows live references as far as they go, and the lineage past an owner that is gone.
func (g Gatherer) owners(ctx context.Context, pod *corev1.Pod, lineage []v1alpha1.Owner) ([]reason.Owner, error) {
	next, controls := Controller(pod), true
	if next == nil && len(pod.OwnerReferences) == 1 {
		next, controls = ownerOf(pod.OwnerReferences[0]), false
	}
	var chain []reason.Owner
	for next != nil && len(chain) < kube.MaxOwnerDepth {
		owner, note, err := g.describeOwner(ctx, pod.Namespace, *next, controls)
		if err != nil {
			return chain, fmt.Errorf("reading %s %s: %w", next.Kind, next.Name, err)
		}
		chain = append(chain, owner)
		next, controls = above(owner, note, lineage), true
		// An operator may roll its ReplicaSets out under a plain reference. Such a one is not bare.
		if next == nil && owner.State == reason.Live && owner.Kind == "ReplicaSet" && len(owner.Object.GetOwnerReferences()) > 0 {
			next, controls = ownerOf(owner.Object.GetOwnerReferences()[0]), false
		}
	}
	return chain, nil
}

// above returns the owner of an owner, from the object itself, its delete note or the lineage.
func above(owner reason.Owner, note *deletenote.Note, lineage []v1alpha1.Owner) *v1alpha1.Owner {
	switch i := slices.IndexFunc(lineage, func(o v1alpha1.Owner) bool { return o.UID == owner.UID }); {
	case owner.Object != nil && owner.Object.GetUID() == owner.UID:
		return Controller(owner.Object)
	case note != nil:
		return note.Owner
	case i >= 0 && i+1 < len(lineage):
		return &lineage[i+1]
	case i < 0 && owner.State != reason.Unreadable && (owner.Kind == "ReplicaSet" || owner.Kind == "Job"):
		// Nothing says whether it was the top owner. It must not be taken for one.
		return &v1alpha1.Owner{Kind: "owner", Name: "(never seen)"}
	}
	return nil
}

// ReadOwner reads whatever has an owner's name into object, and returns the state of the owner with this UID.
// A kind that we may not read, or that the cluster does not know, is [reason.Unreadable] and no error.
func ReadOwner(ctx context.Context, live client.Reader, key client.ObjectKey, uid types.UID, object client.Object) (reason.State, error) {
	switch err := live.Get(ctx, key, object); {
	case kube.IsGone(err, key.Name):
		return reason.Gone, nil
	case apierrors.IsForbidden(err) || meta.IsNoMatchError(err):
		return reason.Unreadable, nil
	case err != nil:
		return reason.Unreadable, err
	}
	return reason.StateOf(object, uid), nil
}

// describeOwner reads an owner and, unless it is live, the note of its delete.
func (g Gatherer) describeOwner(ctx context.Context, namespace string, ref v1alpha1.Owner, controls bool) (reason.Owner, *deletenote.Note, error) {
	owner := reason.Owner{Owner: ref}
	if ref.UID == "" {
		return owner, nil, nil
	}
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	object := kube.NewWorkload(kind.GroupKind())
	if object == nil || !controls {
		object, owner.Foreign = kube.Metadata(kind), true
	}
	var err error
	switch owner.State, err = ReadOwner(ctx, g.Live, client.ObjectKey{Namespace: namespace, Name: ref.Name}, ref.UID, object); {
	case err != nil && !owner.Foreign:
		return owner, nil, err
	case owner.State == reason.Unreadable:
		return owner, nil, nil
	case owner.State != reason.Gone:
		owner.Object = object
	}
	if owner.State == reason.Live {
		return owner, nil, nil
	}
	note, err := g.noteOf(ctx, owner)
	if owner.State == reason.Deleting {
		owner.Message = object.GetAnnotations()[v1alpha1.AnnotationMessage]
	}
	if note != nil {
		owner.DeletedBy, owner.Message = note.Actor, note.Message
		if note.Cascade == metav1.DeletePropagationOrphan {
			owner.State = reason.Orphaning
		}
	}
	return owner, note, err
}

func (g Gatherer) noteOf(ctx context.Context, owner reason.Owner) (*deletenote.Note, error) {
	if g.Notes == nil {
		return nil, nil
	}
	note, err := g.Notes.Find(ctx, owner.UID)
	if owner.State == reason.Deleting && !note.Describes(owner.Object.GetDeletionTimestamp()) {
		return nil, err
	}
	return note, err
}
