//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// guardedWitness has cleanup for each way in which a replacement could be mistaken.
var guardedWitness = witnessPolicy + fmt.Sprintf("cleanup: [%s, %s]\n",
	sinkHook("wipe", "when: {reasons: [Deletion, Eviction, ScaleDown, Failure]}"),
	sinkHook("forget", "needs: []", "when: {intentions: [NoRestart, RestartElsewhere, RestartInPlace]}"))

func TestPodsStuckOnALaterNodeWithAnOldRuntimeAreReplaced(t *testing.T) {
	replacedOnALaterNode(harness.New(t), harness.OldRuntime)
}

func TestPodsStuckOnALaterNodeWithTheGateOffAreReplaced(t *testing.T) {
	replacedOnALaterNode(harness.New(t), harness.NoImageVolumeGate)
}

// replacedOnALaterNode admits pods while every node that they could get is fit. They then follow an anchor to one that is not.
func replacedOnALaterNode(e *harness.Env, unfit harness.NodeOption) {
	s := e.Sink()
	e.Policy("witness", guardedWitness)
	mounted := e.AwaitAgentMounted("witness", "node2")
	followAnchor := fmt.Sprintf(`tolerations: [%s], affinity: {
		nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
			{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2]}]},
			{matchExpressions: [{key: postlude.test/for, operator: In, values: [$NAMESPACE]}]}]}},
		podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: anchor}}}]}}`, harness.TolerateSpare)
	followAnchor = strings.Join(strings.Fields(followAnchor), " ")
	first := map[string]*corev1.Pod{}
	for _, w := range []witnesses{{kind: "StatefulSet", name: "db"}, {kind: "Job", name: "job", spec: "backoffLimit: 0"}, {kind: "Pod", name: "bare"}} {
		w.pod = followAnchor
		e.Apply(w.manifest())
		e.Eventually("the pod of "+w.name, func() error {
			for _, first[w.name] = range e.Pods("app=" + w.name) {
				return nil
			}
			return fmt.Errorf("the %s has none", w.kind)
		})
		if harness.MountsAgent(first[w.name]) != mounted {
			e.T.Fatalf("the pod of %s has the volumes %v", w.name, first[w.name].Spec.Volumes)
		}
	}

	node := e.SpareNode(unfit)
	e.Kubectl("label", "node", node, "postlude.test/for="+e.Namespace)
	if anchor := (witnesses{kind: "Pod", name: "anchor", pod: pinnedTo(node)}).start(e)[0]; harness.MountsAgent(anchor) {
		e.T.Error("a new pod for the unfit node got an image volume")
	}
	for _, name := range []string{"db", "job"} {
		running := e.AwaitPods("app="+name, 1)[0]
		if replaced := running.UID != first[name].UID; replaced != mounted || !hasInstaller(running) || running.Spec.NodeName != node {
			e.T.Errorf("the pod of %s was replaced: %t, and runs on %s with the volumes %v", name, replaced, running.Spec.NodeName, running.Spec.Volumes)
		}
		if mounted {
			expectText(e, "the evidence", expectRecorded(e, first[name], "Unknown/Unknown").Status.Evidence, "replaced")
		}
	}
	expectCalls(e, s, "/wipe", 0)
	expectCalls(e, s, "/forget", 0)
	job := &batchv1.Job{}
	if e.Get("job", job); job.Status.Failed > 0 {
		e.T.Errorf("the Job counts %d failures", job.Status.Failed)
	}
	if mounted {
		expectText(e, "the warning", e.AwaitEvent(first["bare"], "AgentUnavailable").Message, "Create the pod again")
	}
	if bare := e.Pod("bare"); bare.DeletionTimestamp != nil {
		e.T.Error("the pod without an owner was deleted")
	}
	e.Eventually("the policy to say that the init container is in use", func() error {
		if status := e.Kubectl("get", "terminationpolicy", "witness", "--output", "jsonpath={.status.agent}"); !strings.Contains(status, "InitContainer") {
			return fmt.Errorf("it says %s", status)
		}
		return nil
	})
	plugin(e, "plan", "statefulset/db").expect(0, "Agent InitContainer")
	e.Policy("witness", witnessPolicy) // The sink goes with the namespace.
}

// keepNoExec has the node's runtime pass noexec on to the agent's read-only mount. Debian's runc drops it there.
const keepNoExec = `
runc=$(command -v runc)
cp "$runc" /opt/runc
cat >/opt/strict-runc <<'END'
#!/bin/sh
for arg; do
  if [ "$last" = --bundle ]; then
    source=$(jq -r '.mounts[] | select(.destination == "/.postlude/bin").source' "$arg/config.json")
    if [ -n "$source" ] && findmnt -no OPTIONS --target "$source" | grep -q noexec; then
      jq '(.mounts[] | select(.destination == "/.postlude/bin").options) += ["noexec"]' "$arg/config.json" >"$arg/strict.json"
      mv "$arg/strict.json" "$arg/config.json"
    fi
  fi
  last=$arg
done
exec /opt/runc "$@"
END
chmod +x /opt/strict-runc
mount --bind /opt/strict-runc "$runc" # In this node's mount namespace only.
`

func TestNodeThatCannotExecuteTheCopyIsFoundOutBeforeAStop(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", witnessPolicy)
	node := e.SpareNode(harness.NoExec)
	e.On(node, "sh", "-ec", keepNoExec)
	// Whether the node was tried before that change or after it, the pod that comes to run has an agent that does.
	pod := witnesses{kind: "Job", spec: "backoffLimit: 0", pod: pinnedTo(node) + ", " + e.CopyAgent(),
		program: `lifecycle: {preStop: {exec: {command: [/probe, exit, "0", own]}}}`}.start(e)[0]
	if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Name == "postlude-bin" && v.EmptyDir.Medium == corev1.StorageMediumMemory
	}) {
		t.Errorf("the agent is not in memory: %v", pod.Spec.Volumes)
	}
	e.Evict(pod)
	record := e.AwaitRecord(pod)
	e.ExpectAction(record, "tell", v1alpha1.ResultSucceeded)
	e.ExpectAction(record, "preStop", v1alpha1.ResultSucceeded)
}
