package teardown

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func after(d time.Duration) *metav1.Time { return &metav1.Time{Time: noon.Add(d)} }

func deletedStatefulSet(t *testing.T) *workload {
	w, err := newWorkload(appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
		&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "db", DeletionTimestamp: after(0)}})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestWhichPodsProveAnOrphanDelete(t *testing.T) {
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		want bool
	}{
		"a member with no owner":        {metav1.ObjectMeta{Name: "db-0"}, true},
		"a member with its owner":       {metav1.ObjectMeta{Name: "db-0", OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}}}, false},
		"a pod that only shares labels": {metav1.ObjectMeta{Name: "db-debug"}, false},
		"a pod made since":              {metav1.ObjectMeta{Name: "db-0", CreationTimestamp: *after(time.Second)}, false},
	} {
		if got := deletedStatefulSet(t).hasOrphaned(metav1.PartialObjectMetadata{ObjectMeta: c.meta}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestWhichPoliciesOweATeardown(t *testing.T) {
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		want bool
	}{
		"one that is not deleted":      {metav1.ObjectMeta{}, true},
		"one deleted just before":      {metav1.ObjectMeta{DeletionTimestamp: after(-14 * time.Second)}, true},
		"one deleted since":            {metav1.ObjectMeta{DeletionTimestamp: after(time.Hour)}, true},
		"one deleted well before":      {metav1.ObjectMeta{DeletionTimestamp: after(-15 * time.Second)}, false},
		"one created after the delete": {metav1.ObjectMeta{CreationTimestamp: *after(time.Second)}, false},
	} {
		if got := owes(&v1alpha1.TeardownPolicy{ObjectMeta: c.meta}, deletedStatefulSet(t).PartialObjectMetadata); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
