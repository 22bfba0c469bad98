//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// cleanupPolicy puts the policy that witnesses name in force, with these hooks and nothing else.
func cleanupPolicy(e *harness.Env, hooks ...string) {
	e.T.Helper()
	e.Policy("witness", "cleanup: ["+strings.Join(hooks, ", ")+"]")
}

// hookWith adds fields to a hook.
func hookWith(hook string, fields ...string) string {
	return "{" + strings.Join(fields, ", ") + ", " + hook[1:]
}

// onSameNode pins a job hook to the node of the pod that ended.
func onSameNode(hook string) string {
	return strings.Replace(hook, "job: {", "job: {placement: SameNode, ", 1)
}

// noticeHook is a Job that prints its notice, as a witness's step does.
const noticeHook = `{name: tell, job: {podTemplate: {spec: {containers: [{name: hook, image: "postlude.test/probe:1", command: [/probe, notice]}]}}}}`

func startBarePod(e *harness.Env, name, more string) *corev1.Pod {
	e.T.Helper()
	return witnesses{kind: "Pod", name: name, pod: more}.start(e)[0]
}

func noticeIn(e *harness.Env, request sink.Request) notice.Notice {
	e.T.Helper()
	var told notice.Notice
	if err := json.Unmarshal([]byte(request.Body), &told); err != nil {
		e.T.Fatalf("the hook sent %q: %v", request.Body, err)
	}
	return told
}

// expectOutcome checks an action's result, and that its message names the cause.
func expectOutcome(e *harness.Env, record *v1alpha1.Termination, name string, result v1alpha1.Result, cause string) v1alpha1.Action {
	e.T.Helper()
	action := e.ExpectAction(record, name, result)
	if !strings.Contains(action.Message, cause) {
		e.T.Errorf("%s says %q, which does not name %q", name, action.Message, cause)
	}
	return action
}

func expectStopConfirmed(e *harness.Env, record *v1alpha1.Termination, want bool) {
	e.T.Helper()
	if got := record.Status.StopConfirmed; got == nil || *got != want {
		e.T.Errorf("stopConfirmed of %s is not %t", record.Spec.Subject.Name, want)
	}
}

// awaitStopped waits until the kubelet has done all that it does for a deleted pod, which a finalizer then holds.
func awaitStopped(e *harness.Env, pod *corev1.Pod) {
	e.T.Helper()
	e.Await("the pod to have stopped", pod.Name, pod, func() bool {
		return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0 && pod.Status.Phase != corev1.PodRunning
	})
}

// obstruct makes the API server fail some writes in the test's namespace, through a
// webhook that nobody serves. It holds the controller at a chosen point. try must make such a write, as a dry run.
func obstruct(e *harness.Env, rule, condition string, try func() error) (lift func()) {
	e.T.Helper()
	name := "obstruct-" + e.Namespace
	e.Applyf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: obstruct.postlude.test
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {service: {namespace: $NAMESPACE, name: nobody}}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
  rules: [%s]
  matchConditions: [{name: chosen, expression: %q}]
`, name, rule, condition)
	e.Eventually("the write to be obstructed", func() error {
		if err := try(); err == nil || !strings.Contains(err.Error(), "obstruct.postlude.test") {
			return fmt.Errorf("it ended with: %w", err)
		}
		return nil
	})
	return func() { e.Kubectl("delete", "validatingwebhookconfiguration", name) }
}
