package teardown

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/reason/deletenote"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

const (
	controllerManager = "system:kube-controller-manager"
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
	d := deletion{reason: notice.ReasonDeletion, cascade: cascadeOf(target, c), message: target.Annotations[v1alpha1.AnnotationMessage]}
	if c.note != nil {
		d.actor, d.message = c.note.Actor, cmp.Or(c.note.Message, d.message)
	}
	subject := target.Kind + " " + target.Name
	switch {
	case c.namespaceDeleted:
		d.reason, d.evidence = notice.ReasonNamespaceDeletion, fmt.Sprintf("Namespace %s is being deleted", target.Namespace)
	case d.actor == kube.GarbageCollector || (c.ownersGone && (d.actor == "" || d.actor == controllerManager)):
		d.reason, d.evidence = notice.ReasonOwnerDeletion, subject+" was collected as garbage after its owner was deleted"
	case d.actor != "":
		d.evidence = subject + " was deleted by " + d.actor
	default:
		d.evidence = subject + " was deleted"
	}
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
		owner, readable, err := readRef(ctx, p.live, p.target.Namespace, ref)
		if err != nil || !readable || (owner != nil && owner.DeletionTimestamp == nil) {
			return false, err
		}
	}
	return len(p.target.OwnerReferences) > 0, nil
}

// readRef returns nil for an object that is gone, and for one whose kind we may not read or whose version is not served.
func readRef(ctx context.Context, live client.Reader, namespace string, ref metav1.OwnerReference) (owner *metav1.PartialObjectMetadata, readable bool, err error) {
	owner = kube.Metadata(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	switch err := live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name}, owner); {
	case kube.IsGone(err, ref.Name) || (err == nil && owner.UID != ref.UID):
		return nil, true, nil
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || meta.IsNoMatchError(err):
		return nil, false, nil
	case err != nil && !slices.Contains(kube.WorkloadKinds(), owner.GroupVersionKind().GroupKind()):
		return nil, false, nil // Someone else's API that is down must not stop a teardown.
	case err != nil:
		return nil, false, fmt.Errorf("reading %s %s: %w", ref.Kind, ref.Name, err)
	}
	return owner, true, nil
}
