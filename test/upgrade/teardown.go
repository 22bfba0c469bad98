package upgrade

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// teardownNotBegun has a node that only the last release's bookkeeping knows of.
func teardownNotBegun(e *harness.Env, next func()) {
	s := e.Sink()
	set := runAgentOn(e, "node2", "node3")
	cleanEachNode(e)
	pods := e.Pods("app=agent")
	left := pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "node3" })]
	runAgentOn(e, "node2")
	e.AwaitGone(left)
	next()
	e.Delete(set)
	expectCleaned(e, set, 2)
	expectCalls(e, s, map[string]int{"/node1": 0, "/node2": 1, "/node3": 1})
}

// teardownInMidHook has a hook that has succeeded on node3 and failed on node1. On node2 it has
// succeeded too, or is still running. The pods came to node3 first, so a result that is matched to
// its node by anything but the stored order goes to the wrong one.
func teardownInMidHook(running bool) harness.Scenario {
	return func(e *harness.Env, next func()) {
		s := e.Sink()
		s.Script("/node1", refuse, sink.Answer{})
		succeeded := int32(2)
		if running {
			s.Script("/node2/gate", refuse)
			succeeded = 1
		}
		runAgentOn(e, "node3")
		cleanEachNode(e)
		set := runAgentOn(e, harness.MainNodes()...)
		e.Delete(set)
		s.Await("/node2", 1)
		e.AwaitRecordThat(set, "has the first results", func(r *v1alpha1.Termination) bool {
			return len(r.Status.Nodes) == 1 && r.Status.Nodes[0].Failed == 1 && r.Status.Nodes[0].Succeeded == succeeded
		})
		next()
		s.Script("/node2/gate", sink.Answer{})
		e.AwaitPhase(set, v1alpha1.PhaseHeld)
		expectCalls(e, s, map[string]int{"/node1": 1, "/node2": 1, "/node3": 1})
		retry(e, set)
		expectCleaned(e, set, 3)
		expectCalls(e, s, map[string]int{"/node1": 2, "/node2": 1, "/node3": 1})
	}
}

// runAgentOn creates or changes the DaemonSet "agent", and returns it once it runs on just these nodes.
func runAgentOn(e *harness.Env, nodes ...string) *appsv1.DaemonSet {
	e.T.Helper()
	e.Applyf(`
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  updateStrategy: {type: OnDelete}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: agent, image: %q}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]
`, harness.ImageProbe, strings.Join(nodes, ", "))
	e.AwaitPods("app=agent", len(nodes))
	set := &appsv1.DaemonSet{}
	e.Get("agent", set)
	return set
}

// cleanEachNode puts a teardown in force whose hook visits the sink's path of each node's name.
func cleanEachNode(e *harness.Env) {
	e.T.Helper()
	e.Applyf(`
apiVersion: postlude.dev/v1alpha1
kind: TeardownPolicy
metadata: {name: agent}
spec:
  target: {apiVersion: apps/v1, kind: DaemonSet, name: agent}
  after:
  - name: clean
    timeout: 15m
    retries: 0
    onFailure: Hold
    job: {placement: EachNode, podTemplate: {spec: {containers: [%s]}}}
`, shell("clean", visit("/$KUBE_DELETE_NODE")))
	e.AwaitTeardownPolicy("agent")
}

func expectCleaned(e *harness.Env, set *appsv1.DaemonSet, nodes int32) {
	e.T.Helper()
	counts := expectEnd(e, set, v1alpha1.PhaseSucceeded, "Deletion").Status.Nodes
	if len(counts) != 1 || counts[0].Total != nodes || counts[0].Succeeded != nodes || counts[0].Failed != 0 {
		e.T.Errorf("the counts are %+v, want %d nodes that all succeeded", counts, nodes)
	}
}
