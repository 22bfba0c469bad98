//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// expectListed checks the actions of the notice file that an action has printed.
func expectListed(e *harness.Env, record *v1alpha1.Termination, reader, want string) {
	e.T.Helper()
	var told notice.Notice
	e.Must(json.Unmarshal([]byte(e.ExpectAction(record, reader, v1alpha1.ResultSucceeded).Output), &told))
	var listed []string
	for _, action := range told.Actions {
		listed = append(listed, fmt.Sprintf("%s/%s %s", action.Container, action.Name, action.Result))
	}
	if got := strings.Join(listed, ", "); got != want {
		e.T.Errorf("%s was told of %q, want %q", reader, got, want)
	}
}

// printActions is a command that prints only the actions of its notice file, which may be longer than a record keeps.
const printActions = `[sh, -c, 'echo "{$(grep -o "\"actions\":[^]]*]" $KUBE_DELETE_FILE)}"']`

func TestGuardedStepIsMissedAfterAFailedOne(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", `
containers:
- name: app
  steps:
  - {name: leave, when: {reasons: [Deletion]}, exec: {command: ["false"]}}
  - {name: wipe, when: {reasons: [Deletion]}, exec: {command: [touch, /shared/wiped]}}
  - {name: intact, exec: {command: [test, "!", -e, /shared/wiped]}}
  - {name: tell, exec: {command: `+printActions+`}}
`)
	pod := startSharingPod(e, 60, "exit 0")
	e.Delete(pod)
	record := e.AwaitRecord(pod)

	expectText(e, "the message", e.ExpectAction(record, "wipe", v1alpha1.ResultMissed).Message, `it needs step "leave" in container app, which failed`)
	e.ExpectAction(record, "intact", v1alpha1.ResultSucceeded)
	expectListed(e, record, "tell", "app/leave Failed, app/wipe Missed, app/intact Succeeded")
}

func TestStepsTakeNeedsAndRetries(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", `
containers:
- name: app
  steps:
  - {name: fails, when: {reasons: [Deletion]}, retries: 1, exec: {command: ["false"]}}
  - {name: regardless, when: {reasons: [Deletion]}, needs: [], exec: {command: ["true"]}}
  - {name: third-time, retries: 5, exec: {command: [sh, -c, 'echo >>/shared/tries; test $(wc -l </shared/tries) = 3']}}
  - {name: follows, when: {reasons: [Deletion]}, needs: [third-time], exec: {command: ["true"]}}
`)
	pod := startSharingPod(e, 60, "exit 0")
	e.Delete(pod)
	record := e.AwaitRecord(pod)

	e.ExpectAction(record, "regardless", v1alpha1.ResultSucceeded)
	e.ExpectAction(record, "follows", v1alpha1.ResultSucceeded)
	fails, third := e.ExpectAction(record, "fails", v1alpha1.ResultFailed), e.ExpectAction(record, "third-time", v1alpha1.ResultSucceeded)
	if fails.Attempts != 2 || third.Attempts != 3 {
		t.Errorf("the steps had %d and %d attempts, want 2 and 3", fails.Attempts, third.Attempts)
	}
}

func TestGuardedDeferredContainerNeedsAnotherContainersStep(t *testing.T) {
	t.Parallel()
	for command, tc := range map[string]struct{ leave, wipe v1alpha1.Result }{
		"true":  {v1alpha1.ResultSucceeded, v1alpha1.ResultSucceeded},
		"false": {v1alpha1.ResultFailed, v1alpha1.ResultMissed},
	} {
		t.Run(string(tc.leave), func(t *testing.T) {
			e := harness.New(t)
			e.Policy("p", fmt.Sprintf(`
containers:
- name: app
  steps: [{name: leave, when: {reasons: [Deletion]}, exec: {command: [%q]}}]
  stop: {}
deferContainers:
- {name: wipe, when: {reasons: [Deletion]}, container: {image: %[2]q, command: [echo, wiped]}}
- {name: tell, container: {image: %[2]q, command: %[3]s}}
`, command, harness.ImageBusybox, printActions))
			pod := startSharingPod(e, 45, "exit 0") // After containerd's race in Hook mode, the pod takes all of it.
			e.Delete(pod)
			record := e.AwaitRecord(pod)

			if output := e.ExpectAction(record, "wipe", tc.wipe).Output; (output != "") != (tc.wipe == v1alpha1.ResultSucceeded) {
				t.Errorf("the wipe printed %q", output)
			}
			expectListed(e, record, "tell", fmt.Sprintf("app/leave %s, app/stop Succeeded, wipe/wipe %s", tc.leave, tc.wipe))
		})
	}
}

func TestGuardedDeferredContainerLooksAgain(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]v1alpha1.Result{"uninstalled": v1alpha1.ResultSucceeded, "replaced": v1alpha1.ResultSkipped} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("p", fmt.Sprintf(`
containers: [{name: app, steps: [{name: first-told, exec: {command: [sh, -c, "echo $KUBE_DELETE_REASON"]}}]}]
deferContainers: [{name: wipe, when: {reasons: [OwnerDeletion]}, container: {image: %q, command: [echo, wiped]}}]
`, harness.ImageBusybox))
			set := fmt.Sprintf(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, postlude.dev/policy: p}}
    spec: {%s}
`, sharingSpec(120, "trap 'echo asked' TERM; echo ready; until test -e /shared/exit; do sleep 0.5; done"))
			e.Apply(set)
			pod := e.AwaitPod("db-0")
			awaitLogged(e, pod, "app", "ready")
			e.Kubectl("delete", "statefulset", "db")
			awaitLogged(e, pod, "app", "asked")
			if want == v1alpha1.ResultSkipped {
				e.Apply(set)
			}
			_, _ = e.TryKubectl("exec", pod.Name, "-c", "app", "--", "touch", "/shared/exit") // The exit may take the command along.
			record := e.AwaitRecord(pod)

			expectText(e, "the first answer", e.Action(record, "first-told").Output, "OwnerDeletion")
			e.ExpectAction(record, "wipe", want)
		})
	}
}

func TestMisspeltNeedIsRefusedWithWhatCouldBeNamed(t *testing.T) {
	e := harness.New(t)
	err := e.TryApply(`
apiVersion: postlude.dev/v1alpha1
kind: TerminationPolicy
metadata: {name: p}
spec:
  containers: [{name: db, steps: [{name: leave, exec: {command: ["true"]}}]}]
  cleanup: [{name: wipe, needs: [laeve], http: {service: {name: s, port: 80}}}]
`)
	expectText(e, "the refusal", fmt.Sprint(err), `spec.cleanup[0].needs[0]: Invalid value: "laeve": must name an earlier action of the policy: one of leave`)
}
