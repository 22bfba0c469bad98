//go:build e2e

package e2e

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

const refusedLeave = `
containers:
- {name: app, steps: [{name: leave, when: {reasons: [ScaleDown]}, exec: {command: [/probe, exit, "1", "unhealthy cluster"]}}]}
`

func TestPluginExplainsAndRunsAMissedHook(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Policy("p", refusedLeave+"cleanup: ["+sinkHook("wipe", "when: {reasons: [ScaleDown]}", "onFailure: Hold")+"]")
	applyProbeWorkload(e, "StatefulSet", "db", 2)
	pod := e.AwaitPods("app=db", 2)[1]
	plugin(e, "plan", "sts/db", "--reason", "ScaleDown").expect(0, "1 leave", "1 wipe", `needs step "leave" in container app`)

	e.Kubectl("scale", "sts/db", "--replicas=1")
	e.AwaitPhase(pod, v1alpha1.PhaseHeld)
	plugin(e, "list", "--failed").expect(0, "MISSED", "pod/db-1 ScaleDown NoRestart Held", "wipe")
	plugin(e, "why", "db-1").expect(0, "Missed", "Advice", `it needs step "leave" in container app, which failed`, "unhealthy cluster",
		"--ignore-needs", "scale StatefulSet db back up", "release pod/db-1")
	plugin(e, "retry", "pod/db-1").expect(1, "is held", "--ignore-needs")
	expectCalls(e, s, "/wipe", 0)
	plugin(e, "retry", "pod/db-1", "--ignore-needs").expect(0, "cleanup: wipe Succeeded", "is gone")
	expectCalls(e, s, "/wipe", 1)
}

func TestPluginForeseesWhatAnOutdatedPodMisses(t *testing.T) {
	e := harness.New(t)
	wipe := "cleanup: [" + sinkHook("wipe", "when: {reasons: [ScaleDown]}") + "]"
	e.Policy("p", wipe)
	applyProbeWorkload(e, "StatefulSet", "db", 2)
	pod := e.AwaitPods("app=db", 2)[1]
	e.Policy("p", refusedLeave+wipe)
	plugin(e, "plan", "sts/db", "--reason", "ScaleDown").expect(0, "leave missed", "the pod lacks it", `wipe missed it needs step "leave"`, "restart it")

	e.Kubectl("scale", "sts/db", "--replicas=1")
	e.AwaitPhase(pod, v1alpha1.PhaseFailed)
	plugin(e, "list", "--failed").expect(0, "pod/db-1", "Failed", "leave", "wipe")
	plugin(e, "why", "db-1").expect(0, "Advice", `step "leave" in container app was missed`, "do it by hand", "restart them").lacks("postlude retry")
	awaitMetric(e, 1, "postlude_actions_total", "stage=Cleanup", "result=Missed")
}
