package view

import (
	"fmt"
	"strings"
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// missedFor is the hook "wipe" as the controller records it when the need had this result.
func missedFor(need plan.Need, result string, holds bool) string {
	told := notice.Notice{Actions: []notice.Action{{Name: need.Name, Stage: string(need.Stage), Container: need.Container, Result: result}}}
	return fmt.Sprintf("{name: wipe, stage: Cleanup, result: Missed, holds: %t, message: %q}", holds, plan.Unmet([]plan.Need{need}, told))
}

func TestWhyExplainsMissedWork(t *testing.T) {
	step, hook := plan.Need{Stage: plan.StageStep, Container: "db", Name: "leave"}, plan.Need{Stage: "Cleanup", Name: "backup"}
	const (
		leave       = "{name: leave, stage: Step, container: db, owed: true, "
		failedLeave = leave + `result: Failed, message: exited with 1, output: "trying\nunhealthy cluster\n"}, `
		plainRetry  = "retry pod/db-2 -n shop\n"
		ignoreNeeds = "retry pod/db-2 -n shop --ignore-needs\n"
	)
	for name, tc := range map[string]struct {
		phase, actions string
		says           []string
		lacks          string
	}{
		"held for a step that failed": {"Held", failedLeave + missedFor(step, "Failed", true), []string{
			`hook "wipe" was missed: it needs step "leave" in container db, which failed (exited with 1)`, `ends with "unhealthy cluster"`,
			"cannot run again", ignoreNeeds, "scale StatefulSet db back up", "release pod/db-2"}, plainRetry},
		"held for a hook that failed": {"Held", "{name: backup, stage: Cleanup, result: Failed}, " + missedFor(hook, "Failed", true), []string{
			"run backup again, and wipe after it", plainRetry, ignoreNeeds}, "cannot run again"},
		"held for a hook that was missed for a step": {"Held", failedLeave + strings.Replace(missedFor(step, "Failed", false), "wipe", "backup", 1) + ", " + missedFor(hook, "Missed", true),
			[]string{`hook "backup" was missed: it needs step "leave"`, `hook "wipe" was missed: it needs hook "backup"`, ignoreNeeds}, plainRetry},
		"held for another cause": {"Held", "{name: wipe, stage: Cleanup, result: Missed, holds: true, message: no such volume}", []string{
			"was missed: no such volume", plainRetry}, "cannot run again"},
		"over": {"Failed", failedLeave + missedFor(step, "Failed", false), []string{
			"which failed", "will not run any of this later", "scale StatefulSet db back up"}, "postlude retry"},
		"an outdated pod": {"Failed", leave + "result: Missed, message: the pod lacks it}, " + missedFor(step, "Missed", false), []string{
			`step "leave" in container db was missed: the pod lacks it`, "restart them", "kubectl get terminationpolicy db -n shop"}, "postlude retry"},
		"owed work with no report": {"Failed", leave + "result: Unknown}", []string{"nothing shows whether it ran", "NetworkPolicy"}, "restart them"},
		"a cancelled hook":         {"Succeeded", "{name: wipe, stage: Cleanup, result: Cancelled}", []string{"part of its work may be done"}, "by hand"},
	} {
		t.Run(name, func(t *testing.T) {
			_, advice, _ := strings.Cut(why(t, fmt.Sprintf(`
spec: {subject: {kind: Pod, namespace: shop, name: db-2}, policyRef: {name: db, uid: u}}
status: {phase: %s, notice: {reason: ScaleDown}, owners: [{kind: StatefulSet, name: db}], actions: [%s]}`, tc.phase, tc.actions), 0), "Advice")
			rest := advice
			for _, phrase := range tc.says {
				var found bool
				if _, rest, found = strings.Cut(rest, phrase); !found {
					t.Fatalf("the advice lacks %q in its place:%s", phrase, advice)
				}
			}
			if strings.Contains(advice, tc.lacks) {
				t.Errorf("the advice has %q:%s", tc.lacks, advice)
			}
		})
	}
}

func TestAWaitThatReachedMaxIsNotToldToRaiseItsTimeout(t *testing.T) {
	for message, want := range map[string]string{
		"port 80 was not quiet within its max of 10s": "Raise max",
		"timed out after 5s":                          "Raise its timeout",
	} {
		if got := actionAdvice(v1alpha1.Action{Name: "quiet", Stage: v1alpha1.StageStep, Result: v1alpha1.ResultTimedOut, Message: message}); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", message, got, want)
		}
	}
}
