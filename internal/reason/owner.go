package reason

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
)

// State is what became of an owner.
type State int

// The states of an owner.
const (
	// Unreadable means that Postlude may not read the kind, or that the read failed.
	Unreadable State = iota
	Live
	// Deleting means that it has a deletion timestamp and takes its dependents along.
	Deleting
	// Orphaning means that it is deleted and leaves its dependents behind.
	Orphaning
	Gone
	// Replaced means that another object has its name.
	Replaced
)

// StateOf returns the state of the owner with this UID, given the object that has its name.
func StateOf(object metav1.Object, uid types.UID) State {
	switch {
	case object.GetUID() != uid:
		return Replaced
	case object.GetDeletionTimestamp() == nil:
		return Live
	case slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents):
		return Orphaning
	}
	return Deleting
}

// Exists reports whether the owner was read from the API server, deleted or not.
func (s State) Exists() bool { return s == Live || s == Deleting || s == Orphaning }

// Owner is one link in the chain above a pod.
type Owner struct {
	v1alpha1.Owner
	State State
	// Foreign is set for a kind whose behaviour we do not know.
	Foreign bool
	// Object is the owner, or its replacement. It has its own Go type unless it is Foreign.
	Object metav1.Object
	// DeletedBy and Message come from the owner's own delete, where that was seen.
	DeletedBy string
	Message   string
}

func (o Owner) String() string { return fmt.Sprintf("%s %s", o.Kind, o.Name) }

func (o Owner) deleted() bool { return o.State == Deleting || o.State == Gone || o.State == Replaced }

// Deleted is what is known of the delete of a workload.
type Deleted struct {
	Kind, Namespace, Name string
	// Actor is empty if the delete was not seen.
	Actor            string
	NamespaceDeleted bool
	// OwnersGone is set if it has owners, and all of them are gone or being deleted.
	OwnersGone bool
}

// WhyDeleted says why a workload went: with its namespace, with its owner, or by a delete of its own.
func WhyDeleted(d Deleted) (reason notice.Reason, evidence string) {
	switch role := roleOf(d.Actor); {
	case d.NamespaceDeleted:
		return notice.ReasonNamespaceDeletion, "Namespace " + d.Namespace + " is being deleted"
	case role == garbageCollector || (d.OwnersGone && (role == nobody || role == controllerManager)):
		return notice.ReasonOwnerDeletion, fmt.Sprintf("%s %s was collected as garbage after its owner was deleted", d.Kind, d.Name)
	}
	return notice.ReasonDeletion, fmt.Sprintf("%s %s was deleted%s", d.Kind, d.Name, by(d.Actor))
}
