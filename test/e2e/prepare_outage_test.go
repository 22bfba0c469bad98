//go:build e2e

package e2e

import (
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

func prepareOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"prepare: what cannot wait":           neverDelayed,
		"prepare: a lost node":                neverDelayedOnALostNode,
		"prepare: only Hold fails closed":     onlyHoldFailsClosed,
		"prepare: killed during a Job":        killedWhilePreparing,
		"prepare: killed during an undo":      killedWhileUndoing,
		"prepare: killed before the eviction": killedBeforeTheEviction,
	}
}

func onlyHoldFailsClosed(e *harness.Env, next func()) {
	const leave = "{name: leave, http: {pod: {port: 8080}}}"
	e.Policy("hold", prepareOf(leave))
	e.Policy("continue", prepareOf(hookWith(leave, "onFailure: Continue")))
	e.Policy("plain", "")
	workloads := map[string][]witnesses{
		"hold": {
			{kind: "StatefulSet", name: "member"}, {kind: "Deployment", name: "web"}, {kind: "DaemonSet", name: "agent", pod: pinnedTo("node2")},
			{kind: "ReplicaSet", name: "bare"}, {kind: "Pod", name: "evicted"},
		},
		"continue": {{kind: "StatefulSet", name: "continue"}},
		"plain":    {{kind: "StatefulSet", name: "plain"}},
	}
	for policy, all := range workloads {
		for _, w := range all {
			w.program = servesHooks
			e.Apply(strings.Replace(w.manifest(), "policy: witness", "policy: "+policy, 1))
		}
	}
	pods := map[string]*corev1.Pod{}
	for _, pod := range e.AwaitPods("app", 7) {
		pods[pod.Labels["app"]] = pod
	}
	held := []*corev1.Pod{pods["member"], pods["web"], pods["agent"]}
	next()

	e.Kubectl("scale", "--replicas=0", "statefulset/member", "deployment/web", "replicaset/bare", "statefulset/continue", "statefulset/plain")
	e.Kubectl("patch", "daemonset/agent", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "none"}}}}}`)
	e.Evict(pods["evicted"])
	for _, name := range []string{"bare", "evicted", "continue", "plain"} {
		e.AwaitGone(pods[name])
	}
	for _, pod := range held {
		ref := metav1.GetControllerOf(pod)
		owner := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: ref.Name, UID: ref.UID}}
		expectText(e, "the event of the "+ref.Kind, e.AwaitEvent(owner, "FailedDelete").Message, "prepare-hold.postlude.dev")
	}
	expectServing(e, held...)
	next()

	// An owner's next try comes after as long again as the outage lasted, or when a pod changes.
	_, _ = e.TryKubectl("annotate", "pods", "--all", "postlude.test/changed=true") // A pod may have gone by now.
	for _, pod := range held {
		e.ExpectAction(e.AwaitRecord(pod), "leave", v1alpha1.ResultSucceeded)
		e.AwaitGone(pod)
	}
}

// startGatedMember puts prepare hooks in force, of which one is a [gatedHook] named "job", and returns a member that a scale-down has begun to prepare.
func startGatedMember(e *harness.Env, s *harness.Sink, hooks ...string) *corev1.Pod {
	e.T.Helper()
	s.Script("/job-gate", sink.Answer{Status: http.StatusServiceUnavailable})
	e.Policy("witness", prepareOf(hooks...))
	pod := witnesses{kind: "StatefulSet"}.start(e)[0]
	e.Kubectl("scale", "statefulset/app", "--replicas=0")
	return pod
}

func killedWhilePreparing(e *harness.Env, next func()) {
	s := e.Sink()
	pod := startGatedMember(e, s, gatedHook("job"), sinkHook("call"))
	s.Await("/job", 1)
	id := awaitPrepareHook(e, pod, "job", v1alpha1.ResultRunning).Status.Notice.ID
	next()
	answerDone(s, "/job-gate")
	e.Kubectl("wait", "jobs", "--all", "--for", "condition=Complete", "--timeout", "60s")
	expectServing(e, pod)
	next()
	rec := expectRecorded(e, pod, "ScaleToZero/NoRestart")
	if rec.Status.Phase != v1alpha1.PhaseSucceeded || rec.Status.Notice.ID != id {
		e.T.Errorf("attempt %s is %s, want %s to have succeeded", rec.Status.Notice.ID, rec.Status.Phase, id)
	}
	expectCalls(e, s, "/job", 1)
	expectCalls(e, s, "/call", 1)
	awaitNoHookJobs(e)
}

func killedWhileUndoing(e *harness.Env, next func()) {
	s := e.Sink()
	answerNotYet(s, "/leave")
	pod := startGatedMember(e, s, sinkHook("leave", "undo: "+strings.Replace(gatedHook("job"), "name: job, ", "", 1)))
	s.Await("/leave", 1)
	e.Kubectl("scale", "statefulset/app", "--replicas=1")
	s.Await("/job", 1)
	next()
	calls := len(s.Requests("/leave"))
	next()
	answerDone(s, "/job-gate")
	e.AwaitPhase(pod, v1alpha1.PhaseCancelled)
	expectServing(e, pod)
	expectCalls(e, s, "/job", 1)
	expectCalls(e, s, "/leave", calls)
	awaitNoHookJobs(e)
}

// killedBeforeTheEviction leaves a detached pod whose hooks have ended, and that nobody asks for again.
func killedBeforeTheEviction(e *harness.Env, next func()) {
	s := e.Sink()
	s.Script("/job-gate", sink.Answer{Status: http.StatusServiceUnavailable})
	e.Policy("witness", prepareOf("{name: surge, awaitReplacement: {}}", gatedHook("job")))
	pod := witnesses{kind: "Deployment"}.start(e)[0]
	evictInVain(e, pod, "surge")
	lift := obstruct(e, `{apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}`, "true", func() error {
		return tryEvict(e, pod, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	})
	answerDone(s, "/job-gate")
	e.AwaitRecordThat(pod, "shows that its hooks have ended", func(r *v1alpha1.Termination) bool { return r.Status.Preparation.ReadyAt != nil })
	next()
	lift()
	expectServing(e, pod)
	next()
	if rec := expectRecorded(e, pod, "Eviction/RestartElsewhere"); rec.Status.Phase != v1alpha1.PhaseSucceeded {
		e.T.Errorf("the record is %s", rec.Status.Phase)
	}
	awaitSettled(e, "app=app", 1)
	expectCalls(e, s, "/job", 1)
	awaitNoHookJobs(e)
}
