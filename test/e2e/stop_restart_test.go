//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// The two waiting steps would outlast the test if a restart ran them.
func TestStopProbeRestartHasAFreshNoticeAndDoesNotStall(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", `
containers:
- name: app
  steps:
  - {name: quiet, when: {exceptReasons: [Deletion]}, awaitQuiet: {port: 8080, min: 200s, max: 200s}}
  - {name: peer-first, awaitExit: {container: peer}}
  - {name: tell, exec: {command: [sh, -c, 'echo $KUBE_DELETE_REASON $KUBE_DELETE_ID | tee -a /kept/told']}}
  stop: {signal: USR1}
`)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {postlude.dev/policy: p}}
spec:
  terminationGracePeriodSeconds: 300
  volumes: [{name: kept, emptyDir: {}}]
  containers:
  - name: app
    image: %s
    command: [sh, -c, "trap 'exit 0' USR1; echo ready; sleep 1d & wait"]
    volumeMounts: [{name: kept, mountPath: /kept}]
    livenessProbe: {exec: {command: [test, "!", -e, /tmp/sick]}, periodSeconds: 2, timeoutSeconds: 30, failureThreshold: 1}
  - {name: peer, image: %q}
`, harness.ImageBusybox, harness.ImageProbe)
	pod := e.AwaitPod("app")
	for restarts := int32(1); restarts <= 2; restarts++ {
		awaitLogged(e, pod, "app", "ready")
		e.Exec("app", "touch", "/tmp/sick")
		e.Await("the container to restart", "app", pod, func() bool {
			status := pod.Status.ContainerStatuses[0]
			return status.RestartCount == restarts && status.State.Running != nil
		})
	}
	told := strings.Fields(e.Exec("app", "cat", "/kept/told"))
	if len(told) != 4 || told[0] != "ContainerRestart" || told[2] != told[0] || told[1] == told[3] {
		t.Fatalf("the two restarts were told %q", told)
	}
	e.ExpectAction(e.AwaitRestartRecord(pod, "app"), "peer-first", v1alpha1.ResultSkipped)

	awaitLogged(e, pod, "app", "ready")
	e.Delete(pod)
	record := e.AwaitRecord(pod)
	e.ExpectAction(record, "peer-first", v1alpha1.ResultSucceeded)
	expectText(e, "the last notice", e.Action(record, "tell").Output, "Deletion "+string(pod.UID))
}

// This is the control of the test above. A hook that waits for traffic cannot tell that none is being moved away.
func TestStopProbeRestartSitsOutAPlainHook(t *testing.T) {
	const grace = 6
	e := harness.New(t)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  terminationGracePeriodSeconds: %d
  containers:
  - name: app
    image: %s
    command: [sh, -c, "trap 'exit 0' TERM; sleep 1d & wait"]
    lifecycle: {preStop: {exec: {command: [sleep, 1d]}}}
    livenessProbe: {exec: {command: [test, "!", -e, /tmp/sick]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}
`, grace, harness.ImageBusybox)
	pod := e.AwaitPod("app")
	sickAt := time.Now().Truncate(time.Second)
	e.Exec("app", "touch", "/tmp/sick")
	e.Await("the container to restart", "app", pod, func() bool { return pod.Status.ContainerStatuses[0].LastTerminationState.Terminated != nil })
	if took := pod.Status.ContainerStatuses[0].LastTerminationState.Terminated.FinishedAt.Sub(sickAt); took < grace*time.Second {
		t.Errorf("the container was stopped after %s, before its grace period was over", took)
	}
}

// A kubelet keeps no progress, so the next one runs the hook again. The pod "plain" is the control: it is asked twice.
func TestStopSurvivesAKubeletRestart(t *testing.T) {
	e := harness.New(t)
	node := e.SpareNode()
	e.Policy("p", `
containers:
- name: app
  steps:
  - {name: once, exec: {command: [sh, -c, 'echo once >/proc/1/fd/1']}}
  - {name: held, exec: {command: [sh, -c, 'echo held >/proc/1/fd/1; until test -e /tmp/go-on; do sleep 0.5; done']}}
  stop: {signal: USR1}
`)
	e.Policy("guarded", `
containers:
- name: app
  steps:
  - {name: leave, when: {reasons: [Deletion]}, exec: {command: [test, -e, /tmp/go-on]}}
  - {name: held, exec: {command: [sh, -c, 'echo held >/proc/1/fd/1; until test -e /tmp/go-on; do sleep 0.5; done']}}
  - {name: wipe, when: {reasons: [Deletion]}, exec: {command: ["true"]}}
  stop: {signal: USR1}
`)
	start := func(name, labels, lifecycle string) *corev1.Pod {
		e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {%s}}
spec:
  nodeName: %s
  terminationGracePeriodSeconds: 300
  containers:
  - name: app
    image: %s
    command: [sh, -c, "trap 'echo asked' USR1; trap 'echo TERM' TERM; echo ready; until test -e /tmp/exit; do sleep 0.5; done"]
    lifecycle: {%s}
`, name, labels, node, harness.ImageBusybox, lifecycle)
		pod := e.AwaitPod(name)
		awaitLogged(e, pod, "app", "ready")
		return pod
	}
	inStep, inStop := start("in-step", "postlude.dev/policy: p", ""), start("in-stop", "postlude.dev/policy: p", "")
	plain := start("plain", "", `preStop: {exec: {command: [sh, -c, "kill -USR1 1; sleep 1d"]}}`)
	notLeft := start("not-left", "postlude.dev/policy: guarded", "")
	e.Exec(inStop.Name, "touch", "/tmp/go-on")
	e.Delete(notLeft)
	e.Delete(inStep)
	e.Delete(inStop)
	e.Delete(plain)
	awaitLogged(e, plain, "app", "asked")
	awaitLogged(e, inStep, "app", "held")
	awaitLogged(e, notLeft, "app", "held")
	awaitLogged(e, inStop, "app", "asked")

	e.RestartKubelet(node)
	awaitInside := func(pod *corev1.Pod, what, script string) {
		e.Eventually(what, func() error {
			output, err := e.TryKubectl("exec", pod.Name, "--", "sh", "-c", script)
			if err != nil {
				return fmt.Errorf("%s%w", output, err)
			}
			return nil
		})
	}
	awaitInside(inStop, "a second hook to wait beside the first", `ps; test "$(ps | grep -c 'agent sto[p]')" = 2`)
	awaitLogged(e, plain, "app", "asked\nasked\n")
	awaitLogged(e, inStep, "app", "held\nheld\n")
	e.Exec(inStep.Name, "touch", "/tmp/go-on")
	awaitLogged(e, inStep, "app", "asked")

	// The second hook knows that the first one's leave failed.
	awaitLogged(e, notLeft, "app", "held\nheld\n")
	e.Exec(notLeft.Name, "touch", "/tmp/go-on")
	awaitLogged(e, notLeft, "app", "asked")
	_, _ = e.TryKubectl("exec", notLeft.Name, "--", "touch", "/tmp/exit") // The exit may take the command along.
	e.ExpectAction(e.AwaitRecord(notLeft), "wipe", v1alpha1.ResultMissed)

	for pod, want := range map[*corev1.Pod]string{inStep: "ready\nonce\nheld\nheld\nasked\n", inStop: "ready\nonce\nheld\nasked\n"} {
		logs := followLogs(e, pod, "app", "asked")
		_, _ = e.TryKubectl("exec", pod.Name, "--", "touch", "/tmp/exit") // The exit may take the command along.
		if record := e.AwaitRecord(pod); record.Status.Phase != v1alpha1.PhaseSucceeded {
			t.Errorf("the record of %s is %+v", pod.Name, record.Status)
		}
		if got := logs(); got != want {
			t.Errorf("%s printed %q, want %q", pod.Name, got, want)
		}
	}
}
