package reason

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/notice"
)

func TestWhyAWorkloadWasDeleted(t *testing.T) {
	const collector, manager = "system:serviceaccount:kube-system:generic-garbage-collector", "system:kube-controller-manager"
	for name, c := range map[string]struct {
		deleted Deleted
		want    notice.Reason
	}{
		"by a person":                          {Deleted{Actor: "admin"}, notice.ReasonDeletion},
		"by a person, after its owner":         {Deleted{Actor: "admin", OwnersGone: true}, notice.ReasonDeletion},
		"unseen":                               {Deleted{}, notice.ReasonDeletion},
		"unseen, after its owner":              {Deleted{OwnersGone: true}, notice.ReasonOwnerDeletion},
		"by the garbage collector":             {Deleted{Actor: collector}, notice.ReasonOwnerDeletion},
		"by some controller":                   {Deleted{Actor: manager}, notice.ReasonDeletion},
		"by some controller, after its owner":  {Deleted{Actor: manager, OwnersGone: true}, notice.ReasonOwnerDeletion},
		"with its namespace, whoever did that": {Deleted{Actor: collector, NamespaceDeleted: true}, notice.ReasonNamespaceDeletion},
	} {
		if got, evidence := WhyDeleted(c.deleted); got != c.want {
			t.Errorf("%s: got %s: %s", name, got, evidence)
		}
	}
}

func TestTheStateOfAnOwner(t *testing.T) {
	deleted := &metav1.Time{}
	for want, object := range map[State]*metav1.ObjectMeta{
		Live:      {UID: "owner", Finalizers: []string{metav1.FinalizerOrphanDependents}},
		Deleting:  {UID: "owner", DeletionTimestamp: deleted},
		Orphaning: {UID: "owner", DeletionTimestamp: deleted, Finalizers: []string{metav1.FinalizerOrphanDependents}},
		Replaced:  {UID: "successor", DeletionTimestamp: deleted},
	} {
		if got := StateOf(object, "owner"); got != want || got.Exists() == (want == Replaced) {
			t.Errorf("%+v: got state %d, want %d", object, got, want)
		}
	}
}
