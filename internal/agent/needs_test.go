//go:build linux

package agent

import (
	"testing"

	"postlude.dev/postlude/internal/plan"
	"postlude.dev/postlude/notice"
)

func onReasons(reasons ...notice.Reason) *plan.When { return &plan.When{Reasons: reasons} }

// guarded returns a step that runs a script on ScaleDown.
func guarded(name, script string) plan.Step {
	return plan.Step{Name: name, When: onReasons(notice.ReasonScaleDown), Exec: shell(script)}
}

func TestWorkThatOthersRelyOnIsReportedThoughTheContainerEndsRightAfterIt(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		leave  plan.Step
		needed []string
	}{
		"guarded":         {leave: guarded("leave", "true")},
		"named by a hook": {leave: logs("leave", "left"), needed: []string{"leave"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.answers(func(a *plan.Answer) { a.Needed = tc.needed })
			c := p.startApp(plan.Plan{Steps: []plan.Step{tc.leave, {Name: "ends", Exec: shell("kill 1; sleep 1000")}}}, "SIGTERM")
			c.startHook()
			p.wantExit(c.process, 0)
			p.reported("app", "leave", plan.Succeeded, "")
		})
	}
}
