package noticeserver

import (
	"slices"
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func TestAnAgentIsToldWhichOfItsStepsAreNeeded(t *testing.T) {
	sequence := needs.Sequence{
		{Stage: v1alpha1.StageStep, Container: "db", Name: "flush", Work: true},
		{Stage: v1alpha1.StageStep, Container: "db", Name: "greet", Work: true},
		{Stage: v1alpha1.StageStep, Container: "proxy", Name: "drain", Work: true},
		{Stage: v1alpha1.StageCleanup, Name: "wipe", Work: true, Named: []string{"flush", "drain"}, When: &plan.When{Reasons: []notice.Reason{notice.ReasonScaleDown}}},
	}
	for reason, want := range map[notice.Reason][]string{notice.ReasonScaleDown: {"flush"}, notice.ReasonUpdate: nil} {
		if got := neededIn(sequence, "db", notice.Notice{Reason: reason}); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", reason, got, want)
		}
	}
}
