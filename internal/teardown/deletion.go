package teardown

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/teardown/decide"
)

// explain gathers the evidence of the target's delete, and decides on it.
func (p *pass) explain(ctx context.Context) (decide.Deletion, error) {
	var e decide.Evidence
	note, err := p.Notes.Find(ctx, p.target.UID)
	if err != nil {
		return decide.Deletion{}, err
	}
	if note.Describes(p.target.DeletionTimestamp) {
		e.Note = &decide.Note{Actor: note.Actor, Message: note.Message, Cascade: note.Cascade}
	}
	namespace := kube.NamespaceMetadata()
	if err := p.client.Get(ctx, client.ObjectKey{Name: p.target.Namespace}, namespace); err != nil {
		return decide.Deletion{}, fmt.Errorf("reading namespace %s: %w", p.target.Namespace, err)
	}
	// A target that was deleted before its namespace has a reason of its own.
	e.NamespaceDeleted = namespace.DeletionTimestamp != nil && !p.target.DeletionTimestamp.Before(namespace.DeletionTimestamp)
	if e.OwnersGone, err = p.ownersGone(ctx); err != nil {
		return decide.Deletion{}, err
	}
	marker, err := findMarker(ctx, p.live, p.target.ref())
	if err != nil {
		return decide.Deletion{}, err
	}
	// The deletion of the namespace removes the marker too.
	e.Marker = stateOfMarker(marker, p.target.UID, p.history.Marked && namespace.DeletionTimestamp == nil)
	dependents, err := p.target.listDependents(ctx, p.live)
	if err != nil {
		return decide.Deletion{}, err
	}
	if i := slices.IndexFunc(dependents, p.target.hasOrphaned); i >= 0 {
		e.Orphan = p.target.dependents.Kind + " " + dependents[i].Name
	}
	e.OwnsDependents = slices.ContainsFunc(dependents, p.target.stillOwns) || (p.target.dependents.Empty() && len(p.snapshot.Pods) > 0)
	return decide.Explain(p.target.PartialObjectMetadata, e), nil
}

func (p *pass) ownersGone(ctx context.Context) (bool, error) {
	for _, ref := range p.target.OwnerReferences {
		_, state, err := readOwner(ctx, p.live, p.target.Namespace, ref)
		if err != nil || state == reason.Unreadable || state == reason.Live {
			return false, err
		}
	}
	return len(p.target.OwnerReferences) > 0, nil
}

// readOwner reads an owner's metadata. A version that is not served, or someone
// else's API that is down, makes the owner unreadable and must not stop a teardown.
func readOwner(ctx context.Context, live client.Reader, namespace string, ref metav1.OwnerReference) (*metav1.PartialObjectMetadata, reason.State, error) {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	owner := kube.Metadata(kind)
	state, err := evidence.ReadOwner(ctx, live, client.ObjectKey{Namespace: namespace, Name: ref.Name}, ref.UID, owner)
	if client.IgnoreNotFound(err) != nil && slices.Contains(kube.WorkloadKinds(), kind.GroupKind()) {
		return nil, state, fmt.Errorf("reading %s %s: %w", ref.Kind, ref.Name, err)
	}
	return owner, state, nil
}
