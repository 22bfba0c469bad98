package teardown

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/deletenote"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// clues is what is known of a target's delete.
type clues struct {
	// note is nil where the delete was not seen.
	note             *deletenote.Note
	namespaceDeleted bool
	// ownersGone is set if it has owners and all are gone or being deleted.
	ownersGone bool
	// orphan names a dependent that it has let go.
	orphan string
	// ownsDependents is set if it still owns what an orphan delete would have let go.
	ownsDependents bool
	marker         markerState
}

// deletion says how and why a target was deleted.
type deletion struct {
	reason                   notice.Reason
	cascade                  metav1.DeletionPropagation
	actor, message, evidence string
}

func decideDeletion(target *workload, c clues) deletion {
	d := deletion{cascade: cascadeOf(target, c), message: target.Annotations[v1alpha1.AnnotationMessage]}
	if c.note != nil {
		d.actor, d.message = c.note.Actor, cmp.Or(c.note.Message, d.message)
	}
	d.reason, d.evidence = reason.WhyDeleted(reason.Deleted{
		Kind: target.Kind, Namespace: target.Namespace, Name: target.Name,
		Actor: d.actor, NamespaceDeleted: c.namespaceDeleted, OwnersGone: c.ownersGone,
	})
	if c.orphan != "" {
		d.evidence += fmt.Sprintf("; %s has outlived it", c.orphan)
	} else if d.cascade == v1alpha1.CascadeUnknown {
		d.evidence += "; Postlude did not see the delete, and nothing shows its cascade"
	}
	return d
}

// cascadeOf goes by more than the finalizers, which the garbage collector removes within a second.
// It never guesses: a target without pods may have lost them to another owner.
func cascadeOf(target *workload, c clues) metav1.DeletionPropagation {
	noted := func(cascade metav1.DeletionPropagation) bool { return c.note != nil && c.note.Cascade == cascade }
	switch {
	case finalizer.Has(target, metav1.FinalizerOrphanDependents) || noted(metav1.DeletePropagationOrphan) || c.orphan != "" || c.marker == markerOrphaned:
		return metav1.DeletePropagationOrphan
	case finalizer.Has(target, metav1.FinalizerDeleteDependents) || noted(metav1.DeletePropagationForeground):
		return metav1.DeletePropagationForeground
	case c.namespaceDeleted || c.ownsDependents || c.marker == markerOwned:
		return metav1.DeletePropagationBackground
	case c.marker == markerCollected:
		return metav1.DeletePropagationForeground
	case c.note != nil:
		return metav1.DeletePropagationBackground
	}
	return v1alpha1.CascadeUnknown
}

// describe fills in a new record.
func (d deletion) describe(rec *v1alpha1.Termination, target *workload) {
	intention := notice.IntentionNoRestart
	if d.cascade == metav1.DeletePropagationOrphan {
		intention = notice.IntentionUnknown // Its pods may be adopted.
	}
	rec.Status = v1alpha1.TerminationStatus{
		Notice: v1alpha1.Notice{
			Reason: string(d.reason), Intention: v1alpha1.Intention(intention), ID: string(target.UID),
			Actor: notice.CleanMessage(d.actor), Message: notice.CleanMessage(d.message),
		},
		Evidence:  text.Head(d.evidence, record.MaxMessageBytes),
		Labels:    record.Labels(target),
		Stage:     v1alpha1.TeardownBefore,
		Cascade:   d.cascade,
		StartedAt: record.Instant(target.DeletionTimestamp.Time),
	}
}

func (p *pass) explain(ctx context.Context) (deletion, error) {
	var c clues
	note, err := p.Notes.Find(ctx, p.target.UID)
	if err != nil {
		return deletion{}, err
	}
	if note.Describes(p.target.DeletionTimestamp) {
		c.note = note
	}
	namespace := kube.NamespaceMetadata()
	if err := p.client.Get(ctx, client.ObjectKey{Name: p.target.Namespace}, namespace); err != nil {
		return deletion{}, fmt.Errorf("reading namespace %s: %w", p.target.Namespace, err)
	}
	// A target that went before its namespace did went for a reason of its own.
	c.namespaceDeleted = namespace.DeletionTimestamp != nil && !p.target.DeletionTimestamp.Before(namespace.DeletionTimestamp)
	if c.ownersGone, err = p.ownersGone(ctx); err != nil {
		return deletion{}, err
	}
	marker, err := findMarker(ctx, p.live, p.target.ref())
	if err != nil {
		return deletion{}, err
	}
	// The deletion of the namespace removes the marker too.
	c.marker = stateOfMarker(marker, p.target.UID, p.history.Marked && namespace.DeletionTimestamp == nil)
	dependents, err := p.target.listDependents(ctx, p.live)
	if err != nil {
		return deletion{}, err
	}
	if i := slices.IndexFunc(dependents, p.target.letGo); i >= 0 {
		c.orphan = p.target.dependents.Kind + " " + dependents[i].Name
	}
	c.ownsDependents = slices.ContainsFunc(dependents, p.target.stillOwns) || (p.target.dependents.Empty() && len(p.seen.pods) > 0)
	return decideDeletion(p.target, c), nil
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
