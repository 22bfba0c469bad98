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

func TestPrepareKeepsANodeAgentForItsClients(t *testing.T) {
	e := harness.New(t)
	tenant, uses := e.Another(), "uses: "+e.Namespace
	for name, node := range map[string]string{"client": "node3", "elsewhere": "node2"} {
		tenant.Applyf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {%s}}\nspec: {terminationGracePeriodSeconds: 300, nodeName: %s, containers: [%s]}",
			name, uses, node, lingeringServer)
	}
	policy, workload, _ := strings.Cut(e.ReadFile("examples/node-agent.yaml", "uses: node-agent", uses,
		"example.com/your/agent", harness.ImageProbe, "kubernetes.io/os: linux", "kubernetes.io/hostname: node3"), "\n---\n")
	e.Apply(policy)
	e.AwaitPolicy("node-agent")
	e.Apply(workload)
	old, client := e.AwaitPods("app=node-agent", 1)[0], tenant.AwaitPod("client")

	e.Kubectl("rollout", "restart", "daemonset/node-agent")
	rec := expectRecorded(e, old, "Update/RestartInPlace")
	if expectOutcome(e, rec, "clients-first", v1alpha1.ResultSkipped, "being updated"); rec.Status.Preparation != nil {
		t.Error("the rollout was delayed")
	}

	agent := e.AwaitPods("app=node-agent", 1)[0]
	evictInVain(e, agent, "clients-first")
	tenant.Evict(client)
	awaitPrepareHook(e, agent, "clients-first", v1alpha1.ResultRunning)
	e.Consistently("the agent to serve while its client stops", 3*time.Second, func() error {
		expectServing(e, agent)
		return nil
	})
	expectRefusal(e, "the next try", tryEvict(e, agent, thisVeryPod(agent)), "still on node node3: 1")
	letGo(tenant, client)
	e.ExpectAction(e.AwaitRecord(agent), "clients-first", v1alpha1.ResultSucceeded)
}

func TestPrepareNeverCallsAPodOnTheHostsNetwork(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", prepareOf("{name: leave, http: {pod: {port: 19377}, path: /leave}}"))
	pod := witnesses{
		kind: "Pod", pod: "hostNetwork: true, " + pinnedTo("node3"),
		program: `command: [/probe, serve, ":19377"], ports: [{containerPort: 19377}], readinessProbe: {httpGet: {port: 19377, path: /ready}, periodSeconds: 1}`,
	}.start(e)[0]
	evictInVain(e, pod, "leave")
	expectOutcome(e, e.AwaitPhase(pod, v1alpha1.PhaseHeld), "leave", v1alpha1.ResultMissed, "host's network")
	if served := e.Logs(pod.Name, ""); !strings.Contains(served, "/ready") || strings.Contains(served, "/leave") {
		t.Errorf("want only probes at the node's port, got:\n%s", served)
	}
}

// A member that has died is still kept for a hook that names ScaleDown, while its node hands its address on.
func TestPrepareNeverCallsAnAddressThatThePodHasGivenUp(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	answerNotYet(s, "/first")
	e.Policy("witness", prepareOf(sinkHook("first", onScaleDown), "{name: leave, "+onScaleDown+", retries: 0, http: {pod: {port: 8080}, path: /leave}}"))
	pod := witnesses{kind: "StatefulSet", replicas: 2, spec: "podManagementPolicy: Parallel", program: servesHooks}.start(e)[1]
	e.Kubectl("scale", "statefulset/app", "--replicas=1")
	s.Await("/first", 1)
	e.Patch(pod, "spec: {activeDeadlineSeconds: 1}")
	e.Await("the member to have died", pod.Name, pod, func() bool { return pod.Status.Phase == corev1.PodFailed })

	// No test can choose who gets an address next, so the status is made to show the sink's.
	e.Kubectl("patch", "pod", pod.Name, "--subresource=status", "--type=merge", "-p",
		fmt.Sprintf(`{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}]}}`, e.Pod("sink").Status.PodIP))
	answerDone(s, "/first")
	expectOutcome(e, e.AwaitPhase(pod, v1alpha1.PhaseHeld), "leave", v1alpha1.ResultFailed, "no address")
	expectCalls(e, s, "/leave", 0)
}
