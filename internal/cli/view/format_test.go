package view

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestACommandNamesItsSubjectAndNothingElse(t *testing.T) {
	for want, subject := range map[string]v1alpha1.Subject{
		"pod/db -n shop":                     {APIVersion: "v1", Kind: "Pod", Namespace: "shop", Name: "db"},
		"statefulset/db -n shop":             {APIVersion: "apps/v1", Kind: "StatefulSet", Namespace: "shop", Name: "db"},
		"statefulset.example.com/db -n shop": {APIVersion: "example.com/v1", Kind: "StatefulSet", Namespace: "shop", Name: "db"},
		`'pod/a; b'\''s\n' -n '$(c)'`:        {APIVersion: "v1", Kind: "Pod", Namespace: "$(c)", Name: "a; b's\n"},
	} {
		if got := Command("release", subject); got != "kubectl postlude release "+want {
			t.Errorf("got %s, want it to name %s", got, want)
		}
	}
}
