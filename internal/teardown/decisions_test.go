package teardown

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason/deletenote"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func after(d time.Duration) *metav1.Time { return &metav1.Time{Time: noon.Add(d)} }

func deletedStatefulSet(t *testing.T, finalizers ...string) *workload {
	w, err := newWorkload(appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
		&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db", UID: "db", DeletionTimestamp: after(0), Finalizers: finalizers}})
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestHowATargetWasDeleted(t *testing.T) {
	by := func(actor string, cascade metav1.DeletionPropagation) *deletenote.Note {
		return &deletenote.Note{Actor: actor, Cascade: cascade}
	}
	for name, c := range map[string]struct {
		finalizer string
		clues     clues
		want      string
	}{
		"by a person":                        {"", clues{note: by("admin", "Background")}, "Deletion Background"},
		"by a person, after its owner":       {"", clues{note: by("admin", "Background"), ownersGone: true}, "Deletion Background"},
		"as garbage":                         {"", clues{note: by("system:serviceaccount:kube-system:generic-garbage-collector", "Background")}, "OwnerDeletion Background"},
		"as garbage, unseen":                 {"", clues{ownersGone: true, marker: markerOwned}, "OwnerDeletion Background"},
		"with its namespace":                 {"", clues{namespaceDeleted: true}, "NamespaceDeletion Background"},
		"unseen, and it has its pods":        {"", clues{ownsDependents: true}, "Deletion Background"},
		"orphaning, by the finalizer":        {"orphan", clues{ownsDependents: true, marker: markerOwned}, "Deletion Orphan"},
		"orphaning, by the note":             {"", clues{note: by("admin", "Orphan")}, "Deletion Orphan"},
		"orphaning, by the marker alone":     {"", clues{marker: markerOrphaned}, "Deletion Orphan"},
		"orphaning in a second delete":       {"", clues{note: by("admin", "Background"), marker: markerOrphaned}, "Deletion Orphan"},
		"orphaning, whatever the note says":  {"", clues{note: by("admin", "Background"), orphan: "Pod db-0"}, "Deletion Orphan"},
		"in the foreground":                  {"foregroundDeletion", clues{}, "Deletion Foreground"},
		"in the foreground, unseen":          {"", clues{marker: markerCollected}, "Deletion Foreground"},
		"its marker alone was removed":       {"", clues{marker: markerCollected, ownsDependents: true}, "Deletion Background"},
		"unseen, with no pods and no marker": {"", clues{}, "Deletion Unknown"},
	} {
		if d := decideDeletion(deletedStatefulSet(t, c.finalizer), c.clues); fmt.Sprint(d.reason, " ", d.cascade) != c.want {
			t.Errorf("%s: got %+v, want %s", name, d, c.want)
		}
	}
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
		if got := deletedStatefulSet(t).letGo(metav1.PartialObjectMetadata{ObjectMeta: c.meta}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestWhichPoliciesOweATeardown(t *testing.T) {
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		want bool
	}{
		"a living one":                 {metav1.ObjectMeta{}, true},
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

func TestGate(t *testing.T) {
	on := func(node string) sight { return sight{pods: []pod{{name: "p", node: node}}} }
	const early, settled, late = time.Second, 10 * time.Second, time.Minute
	for name, c := range map[string]struct {
		seen      sight
		at        time.Duration
		node, why string
	}{
		"a node waits for its own pod":                    {on("up"), early, "up", "pod p is still there"},
		"a node does not wait for another's":              {on("up"), early, "other", ""},
		"a hook for no node waits for all":                {on("up"), settled, "", "pod p is still there"},
		"the garbage collector gets a moment":             {sight{}, early, "", "garbage collector"},
		"but a kept dependent is not waited for":          {sight{}, settled, "", ""},
		"unless pods may hide behind it":                  {sight{opaque: true}, settled, "", "garbage collector"},
		"nothing runs beside a running pod":               {on("up"), late, "", "still running"},
		"a dead node is not cleaned":                      {on("dead"), late, "dead", "cannot be reached"},
		"a dead node stops no other hook":                 {on("dead"), late, "", ""},
		"a stopped pod that something holds stops no one": {sight{pods: []pod{{node: "up", stopped: true}}}, late, "up", ""},
	} {
		left := awaitPods(c.seen, nil, true, noon, noon.Add(late), noon.Add(c.at))
		left.node = testNode
		if got := left.gate(c.node).Why; !strings.Contains(got, c.why) || (got == "") != (c.why == "") {
			t.Errorf("%s: the gate says %q, want %q", name, got, c.why)
		}
	}
}

func TestAHistoryFitsAtFiveThousandNodes(t *testing.T) {
	list := history{Version: historyVersion}
	for i := range 5000 {
		var name string
		for len(name) < 253 {
			name += fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i, name)))
		}
		list.Nodes, list.Occupied = append(list.Nodes, name[:253]), append(list.Occupied, i)
	}
	data, err := list.encode()
	if err != nil || len(data) > 1<<20 {
		t.Fatalf("got %d bytes, %v", len(data), err)
	}
	if back, err := decodeHistory(data); err != nil || !slices.Equal(back.Nodes, list.Nodes) {
		t.Errorf("it does not read back: %v", err)
	}
}
