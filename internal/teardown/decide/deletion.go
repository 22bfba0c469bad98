package decide

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// MarkerState is what the garbage collector has done with a target's marker.
type MarkerState int

// The states of a marker.
const (
	NoMarker MarkerState = iota
	MarkerOwned
	MarkerOrphaned
	MarkerCollected
)

// Note is what the delete note says.
type Note struct {
	Actor, Message string
	Cascade        metav1.DeletionPropagation
}

// Evidence is what is known of a target's delete.
type Evidence struct {
	// Note is nil if the delete was not seen.
	Note             *Note
	NamespaceDeleted bool
	// OwnersGone is set if the target has owners, and all of them are gone or being deleted.
	OwnersGone bool
	// Orphan names a dependent that has lost its reference to the target.
	Orphan string
	// OwnsDependents is set if the target still owns something that an orphan delete would have taken from it.
	OwnsDependents bool
	Marker         MarkerState
}

// Deletion says how and why a target was deleted.
type Deletion struct {
	Cascade                  metav1.DeletionPropagation
	reason                   notice.Reason
	actor, message, evidence string
}

// Explain decides how and why a target was deleted.
func Explain(target *metav1.PartialObjectMetadata, e Evidence) Deletion {
	d := Deletion{Cascade: cascadeOf(target, e), message: target.Annotations[v1alpha1.AnnotationMessage]}
	if e.Note != nil {
		d.actor, d.message = e.Note.Actor, cmp.Or(e.Note.Message, d.message)
	}
	d.reason, d.evidence = reason.WhyDeleted(reason.Deleted{
		Kind: target.Kind, Namespace: target.Namespace, Name: target.Name,
		Actor: d.actor, NamespaceDeleted: e.NamespaceDeleted, OwnersGone: e.OwnersGone,
	})
	if e.Orphan != "" {
		d.evidence += fmt.Sprintf("; %s has outlived it", e.Orphan)
	} else if d.Cascade == v1alpha1.CascadeUnknown {
		d.evidence += "; Postlude did not see the delete, and nothing shows its cascade"
	}
	return d
}

// cascadeOf cannot rely on the finalizers alone, since the garbage collector removes them within a second.
// It never guesses: a target without pods may have lost them to another owner.
func cascadeOf(target *metav1.PartialObjectMetadata, e Evidence) metav1.DeletionPropagation {
	noted := func(cascade metav1.DeletionPropagation) bool { return e.Note != nil && e.Note.Cascade == cascade }
	switch {
	case finalizer.Has(target, metav1.FinalizerOrphanDependents) || noted(metav1.DeletePropagationOrphan) || e.Orphan != "" || e.Marker == MarkerOrphaned:
		return metav1.DeletePropagationOrphan
	case finalizer.Has(target, metav1.FinalizerDeleteDependents) || noted(metav1.DeletePropagationForeground):
		return metav1.DeletePropagationForeground
	case e.NamespaceDeleted || e.OwnsDependents || e.Marker == MarkerOwned:
		return metav1.DeletePropagationBackground
	case e.Marker == MarkerCollected:
		return metav1.DeletePropagationForeground
	case e.Note != nil:
		return metav1.DeletePropagationBackground
	}
	return v1alpha1.CascadeUnknown
}

// Describe fills in a new record.
func (d Deletion) Describe(rec *v1alpha1.Termination, target *metav1.PartialObjectMetadata) {
	intention := notice.IntentionNoRestart
	if d.Cascade == metav1.DeletePropagationOrphan {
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
		Cascade:   d.Cascade,
		StartedAt: record.Instant(target.DeletionTimestamp.Time),
	}
}
