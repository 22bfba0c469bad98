package kube

import (
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOnlyANotFoundForTheNameProvesAbsence(t *testing.T) {
	widgets := schema.GroupResource{Group: "example.com", Resource: "widgets"}
	for name, c := range map[string]struct {
		err  error
		gone bool
	}{
		"the object is gone":        {fmt.Errorf("reading: %w", apierrors.NewNotFound(widgets, "db")), true},
		"it exists":                 {nil, false},
		"something else is gone":    {apierrors.NewNotFound(widgets, "other"), false},
		"the group is not served":   {apierrors.NewGenericServerResponse(http.StatusNotFound, "GET", widgets, "db", "404 page not found", 0, true), false},
		"the version is not served": {&apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Details: &metav1.StatusDetails{}}}, false},
	} {
		if got := IsGone(c.err, "db"); got != c.gone {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
