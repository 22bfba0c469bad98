//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// deleteUnscheduled ends a pod under a policy of its own, at no cost to a node.
func deleteUnscheduled(e *harness.Env, name, hook string) *corev1.Pod {
	e.T.Helper()
	e.Policy(name, "cleanup: ["+hook+"]")
	e.Applyf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {postlude.dev/policy: %[1]s}}\nspec: {schedulerName: nobody, containers: [%s]}", name, promptServer)
	pod := e.Pod(name)
	e.Delete(pod)
	return pod
}

func TestCleanupReceiverThatMisbehavesIsBounded(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Apply(`
apiVersion: v1
kind: Service
metadata: {name: down}
spec: {selector: {app: nothing}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: external}
spec: {type: ExternalName, externalName: sink.$NAMESPACE.svc.cluster.local, ports: [{port: 80}]}
`)
	// This one stays in flight to the end, and must hold up none of the others.
	s.Script("/stuck", sink.Answer{Delay: time.Hour})
	stuck := deleteUnscheduled(e, "stuck", sinkHook("stuck", "timeout: 10m", "retries: 100"))
	s.Await("/stuck", 1)

	notYet := sink.Answer{Status: 202, Header: map[string]string{"Retry-After": "1"}}
	const failed, succeeded = v1alpha1.ResultFailed, v1alpha1.ResultSucceeded
	for name, c := range map[string]struct {
		service, fields string
		answers         []sink.Answer
		result          v1alpha1.Result
		cause           string
		calls           int
	}{
		"down":      {service: "down", result: failed, cause: "down"},
		"external":  {service: "external", result: failed, cause: "ExternalName"},
		"slow":      {fields: "timeout: 3s", answers: []sink.Answer{{Delay: time.Hour}}, result: v1alpha1.ResultTimedOut, calls: 1},
		"broken":    {answers: []sink.Answer{{Status: 500}}, result: failed, cause: "500", calls: 2},
		"redirects": {answers: []sink.Answer{{Status: 307, Header: map[string]string{"Location": "/elsewhere"}}}, result: failed, cause: "307", calls: 2},
		"huge":      {answers: []sink.Answer{{Padding: 1 << 30}}, result: succeeded, calls: 1},
		"not-yet":   {answers: []sink.Answer{notYet, notYet, notYet, {Status: 204}}, result: succeeded, calls: 4},
	} {
		t.Run(name, func(t *testing.T) {
			e := e.For(t)
			hook := sinkHook(name, "retries: 1", c.fields)
			if c.service != "" {
				hook = "{name: " + name + ", retries: 1, http: {service: {name: " + c.service + ", port: 80}}}"
			} else {
				s.Script("/"+name, c.answers...)
			}
			pod := deleteUnscheduled(e, name, hook)
			if action := expectOutcome(e, e.AwaitRecord(pod), name, c.result, c.cause); len(action.Output) > 2048 {
				t.Errorf("the record holds %d bytes of the answer", len(action.Output))
			}
			e.AwaitGone(pod)
			expectCalls(e, s, "/"+name, c.calls)
		})
	}
	expectCalls(e, s, "/elsewhere", 0)
	expectCalls(e, s, "/", 0)

	calls := s.Requests("/not-yet")
	first, last := calls[0].Header, calls[len(calls)-1].Header
	if first.Get("Ce-Specversion") != "1.0" || first.Get("Kube-Delete-Reason") != "Deletion" || first.Get("Ce-Id") == "" || first.Get("Ce-Id") != last.Get("Ce-Id") {
		t.Errorf("the first and the last call had the headers\n%v\n%v", first, last)
	}
	if !e.Exists(stuck) {
		t.Error("the pod whose receiver never answers was let go early")
	}
	e.Patch(stuck, "metadata: {finalizers: null}")
}
