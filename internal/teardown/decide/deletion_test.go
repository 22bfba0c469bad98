package decide

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/internal/kube"
)

func TestHowATargetWasDeleted(t *testing.T) {
	by := func(actor string, cascade metav1.DeletionPropagation) *Note {
		return &Note{Actor: actor, Cascade: cascade}
	}
	for name, c := range map[string]struct {
		finalizer string
		evidence  Evidence
		want      string
	}{
		"by a person":                        {"", Evidence{Note: by("admin", "Background")}, "Deletion Background"},
		"by a person, after its owner":       {"", Evidence{Note: by("admin", "Background"), OwnersGone: true}, "Deletion Background"},
		"as garbage":                         {"", Evidence{Note: by(kube.GarbageCollector, "Background")}, "OwnerDeletion Background"},
		"as garbage, unseen":                 {"", Evidence{OwnersGone: true, Marker: MarkerOwned}, "OwnerDeletion Background"},
		"with its namespace":                 {"", Evidence{NamespaceDeleted: true}, "NamespaceDeletion Background"},
		"unseen, and it has its pods":        {"", Evidence{OwnsDependents: true}, "Deletion Background"},
		"orphaning, by the finalizer":        {"orphan", Evidence{OwnsDependents: true, Marker: MarkerOwned}, "Deletion Orphan"},
		"orphaning, by the note":             {"", Evidence{Note: by("admin", "Orphan")}, "Deletion Orphan"},
		"orphaning, by the marker alone":     {"", Evidence{Marker: MarkerOrphaned}, "Deletion Orphan"},
		"orphaning in a second delete":       {"", Evidence{Note: by("admin", "Background"), Marker: MarkerOrphaned}, "Deletion Orphan"},
		"orphaning, whatever the note says":  {"", Evidence{Note: by("admin", "Background"), Orphan: "Pod db-0"}, "Deletion Orphan"},
		"in the foreground":                  {"foregroundDeletion", Evidence{}, "Deletion Foreground"},
		"in the foreground, unseen":          {"", Evidence{Marker: MarkerCollected}, "Deletion Foreground"},
		"its marker alone was removed":       {"", Evidence{Marker: MarkerCollected, OwnsDependents: true}, "Deletion Background"},
		"unseen, with no pods and no marker": {"", Evidence{}, "Deletion Unknown"},
	} {
		target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{c.finalizer}}}
		if d := Explain(target, c.evidence); fmt.Sprint(d.reason, " ", d.Cascade) != c.want {
			t.Errorf("%s: got %+v, want %s", name, d, c.want)
		}
	}
}
