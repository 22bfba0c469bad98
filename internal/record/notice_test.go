package record

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestOnlyAPodsFirstNoticeHasNoEvent(t *testing.T) {
	for name, c := range map[string]struct {
		policyKind, before string
		events             int
	}{
		"a pod's first":      {v1alpha1.KindTerminationPolicy, "", 0},
		"a pod's second":     {v1alpha1.KindTerminationPolicy, "ScaleDown", 1},
		"a teardown's first": {v1alpha1.KindTeardownPolicy, "", 1},
	} {
		told := func(reason string) *v1alpha1.Termination {
			rec := New(v1alpha1.TerminationSpec{PolicyRef: v1alpha1.PolicyReference{Kind: c.policyKind}})
			rec.Status.Notice.Reason = reason
			return rec
		}
		after := told("Update")
		changes := Compare(told(c.before), after)
		if events := changes.Events(after); !changes.Notice || len(events) != c.events {
			t.Errorf("%s: the notice is news: %t, and the events are %v", name, changes.Notice, events)
		}
	}
}
