//go:build e2e

package e2e

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// cleanupOutage lets a pod's cleanup meet the controller's death. reach takes it
// to the moment of the crash, and returns what to do while the controller is down.
func cleanupOutage(want verdict, reach func(e *harness.Env, s *harness.Sink, pod *corev1.Pod) (meanwhile func())) harness.Scenario {
	return func(e *harness.Env, next func()) {
		s := e.Sink()
		cleanupPolicy(e, gatedHook("job"), sinkHook("call"))
		pod := startBarePod(e, "app", "")
		meanwhile := reach(e, s, pod)
		next()
		meanwhile()
		if !e.Exists(pod) {
			e.T.Error("the pod went while it was owed cleanup or its release")
		}
		next()
		e.AwaitGone(pod)
		if record := expectRecorded(e, pod, want); record.Status.Phase != v1alpha1.PhaseSucceeded {
			e.T.Errorf("the record is %s", record.Status.Phase)
		}
		expectCalls(e, s, "/job", 1)
		expectCalls(e, s, "/call", 1)
		awaitNoHookJobs(e)
	}
}

func obstructRecords(e *harness.Env) (lift func()) {
	return obstruct(e, "{apiGroups: [postlude.dev], apiVersions: [v1alpha1], resources: [terminations], operations: [CREATE]}", "true", func() error {
		trial := &v1alpha1.Termination{}
		trial.Namespace, trial.Name = e.Namespace, "trial"
		return e.Client.Create(e.Ctx, trial, client.DryRunAll)
	})
}

// callBeforeItsRecord crashes the controller when only its memory knows of a call.
func callBeforeItsRecord(e *harness.Env, next func()) {
	s := e.Sink()
	e.Policy("p", cleanupToSink)
	pod, lift := createUnscheduled(e, "p", "app"), obstructRecords(e)
	e.Delete(pod)
	first := s.Await("/cleanup", 1)[0]
	next()
	if lift(); !e.Exists(pod) {
		e.T.Error("the pod went before it had a record")
	}
	next()
	expectActor(e, expectRecorded(e, pod, "Deletion/NoRestart").Status.Notice.Actor, byTheTest)
	again := s.Await("/cleanup", 2)[1]
	for _, header := range []string{"Ce-Id", "Kube-Delete-Reason", "Kube-Delete-Actor"} {
		if before, after := first.Header.Get(header), again.Header.Get(header); before != after {
			e.T.Errorf("%s was %q before the crash, and %q after it", header, before, after)
		}
	}
	e.AwaitGone(pod)
}

func cleanupOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"cleanup is killed between a call and its record": callBeforeItsRecord,
		"cleanup is killed before the record": cleanupOutage("Deletion/NoRestart", func(e *harness.Env, _ *harness.Sink, pod *corev1.Pod) func() {
			lift := obstructRecords(e)
			e.Delete(pod)
			awaitStopped(e, pod)
			return func() {
				if len(e.Records(pod)) > 0 {
					e.T.Error("the record was written after all")
				}
				lift()
			}
		}),
		"cleanup is killed after creating the Job": cleanupOutage("Deletion/NoRestart", func(e *harness.Env, s *harness.Sink, pod *corev1.Pod) func() {
			s.Script("/job-gate", sink.Answer{Status: 503})
			e.Delete(pod)
			s.Await("/job", 1)
			return func() {
				s.Script("/job-gate", sink.Answer{})
				e.Kubectl("wait", "jobs", "--all", "--for", "condition=Complete", "--timeout", "60s")
			}
		}),
		"cleanup is killed before removing the finalizer": cleanupOutage("Deletion/NoRestart", func(e *harness.Env, _ *harness.Sink, pod *corev1.Pod) func() {
			const releases = "has(oldObject.metadata.finalizers) && 'postlude.dev/cleanup' in oldObject.metadata.finalizers && !has(object.metadata.finalizers)"
			lift := obstruct(e, `{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}`, releases, func() error {
				_, err := e.TryKubectl("patch", "pod", pod.Name, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`, "--dry-run=server")
				return err
			})
			e.Delete(pod)
			e.AwaitRecord(pod)
			return lift
		}),
		"cleanup is owed for a whole deletion that went unseen": cleanupOutage("Unknown/NoRestart", func(e *harness.Env, _ *harness.Sink, pod *corev1.Pod) func() {
			return func() {
				e.Delete(pod)
				awaitStopped(e, pod)
			}
		}),
	}
}
