//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// These are stand-ins for faults that users have reported, each named with its report.

func TestMemberTellsScaleDownFromRestart(t *testing.T) {
	e := harness.New(t)
	node := e.SpareNode()
	e.Policy("witness", `
containers:
- name: app
  steps:
  - {name: tell, exec: {command: [/probe, notice]}}
  - {name: remove-member, when: {reasons: [ScaleDown]}, http: {port: web, path: /leave}}
`)
	for i := range 5 {
		e.Applyf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE-%d}
spec: {storageClassName: $NAMESPACE, accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /srv/$NAMESPACE-%[1]d, type: DirectoryOrCreate}}
`, i)
	}
	first := witnesses{
		kind: "StatefulSet", replicas: 5,
		spec: `podManagementPolicy: Parallel, updateStrategy: {rollingUpdate: {partition: 3}}, volumeClaimTemplates: [{metadata: {name: data},
      spec: {storageClassName: $NAMESPACE, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]`,
		pod:     pinnedTo(node),
		program: serving(8080) + ", volumeMounts: [{name: data, mountPath: /data}]",
	}.start(e)
	comesBack := func(pod *corev1.Pod, want verdict) {
		t.Helper()
		e.ExpectAction(expectTold(e, pod, want), "remove-member", v1alpha1.ResultSkipped)
		e.AwaitGone(pod)
	}

	e.Delete(first[4])
	comesBack(first[4], "Deletion/RestartInPlace")

	last := e.AwaitPod("app-4")
	e.Kubectl("set", "env", "statefulset/app", "VERSION=2")
	comesBack(last, "Update/RestartInPlace")
	comesBack(first[3], "Update/RestartInPlace")

	drained := e.AwaitPods("app=app", 5)
	e.Drain(node)
	for _, pod := range drained {
		comesBack(pod, "Eviction/RestartElsewhere")
	}
	e.Kubectl("uncordon", node)

	last = e.AwaitPods("app=app", 5)[4]
	e.Kubectl("scale", "statefulset/app", "--replicas=4")
	// The member answers its own removal, so it was still running.
	e.ExpectAction(expectTold(e, last, "ScaleDown/NoRestart"), "remove-member", v1alpha1.ResultSucceeded)
}

func TestRingShrinksThroughHelmValues(t *testing.T) {
	e := harness.New(t)
	ring := e.Sink()
	ring.Script("/decommission", sink.Answer{Delay: 2 * time.Second})
	e.Policy("witness", fmt.Sprintf(`
containers:
- name: app
  steps:
  - {name: drain, when: {exceptReasons: [ScaleDown]}, exec: {command: [/probe, notice, %q]}}
  - {name: decommission, when: {reasons: [ScaleDown]}, exec: {command: [/probe, notice, %q]}}
`, ring.URL("/drain"), ring.URL("/decommission")))
	members := witnesses{kind: "StatefulSet", replicas: 4, spec: "podManagementPolicy: Parallel", program: fmt.Sprintf("command: [/probe, on-term, %q]", ring.URL("/stopped"))}
	chart := t.TempDir()
	e.Must(os.Mkdir(filepath.Join(chart, "templates"), 0o755))
	e.Must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: ring, version: 1.0.0}"), 0o644))
	e.Must(os.WriteFile(filepath.Join(chart, "templates", "ring.yaml"), []byte(strings.Replace(members.manifest(), "replicas: 4", "replicas: {{ .Values.members }} ", 1)), 0o644))
	e.Helm("install", "ring", chart, "--set", "members=4")

	restarted := e.AwaitPods("app=app", 4)[0]
	e.Delete(restarted)
	e.AwaitGone(restarted)
	e.AwaitPods("app=app", 4)
	e.Helm("upgrade", "ring", chart, "--set", "members=3")

	requests := ring.Await("", 4)
	var heard []string
	for _, request := range requests {
		heard = append(heard, readTestimony(e, request.Body).File.Name+request.Path)
	}
	if want := []string{"app-0/drain", "app-0/stopped", "app-3/decommission", "app-3/stopped"}; !slices.Equal(heard, want) {
		t.Fatalf("the ring heard %v, want %v", heard, want)
	}
	if waited := requests[3].Time.Sub(requests[2].Time); waited < 2*time.Second {
		t.Errorf("the member was stopped %s into a decommissioning of 2s", waited)
	}
}

func TestQuorumWaitIsSkippedWhenEverythingGoes(t *testing.T) {
	e := harness.New(t)
	peers := e.Sink()
	peers.Script("/quorum", sink.Answer{Delay: 2 * time.Second}, sink.Answer{Delay: time.Hour})
	e.Policy("witness", fmt.Sprintf(`
containers:
- name: app
  steps: [{name: await-quorum, when: {exceptReasons: [OwnerDeletion, NamespaceDeletion]}, exec: {command: [/probe, get, %q]}}]
`, peers.URL("/quorum")))
	restarted := witnesses{kind: "StatefulSet", replicas: 3, spec: "podManagementPolicy: Parallel", pod: "terminationGracePeriodSeconds: 604800"}.start(e)[0]

	e.Delete(restarted)
	if waited := duration(e.ExpectAction(e.AwaitRecord(restarted), "await-quorum", v1alpha1.ResultSucceeded)); waited < 2*time.Second {
		t.Errorf("a single restart waited %s", waited)
	}
	e.AwaitGone(restarted)

	pods := e.AwaitPods("app=app", 3)
	e.Kubectl("delete", "statefulset/app")
	for _, pod := range pods {
		e.ExpectAction(expectRecorded(e, pod, "OwnerDeletion/NoRestart"), "await-quorum", v1alpha1.ResultSkipped)
		e.AwaitGone(pod)
	}
}

func TestShrinkingUnderACustomOwnerIsNoScaleDown(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", `
containers:
- name: app
  steps:
  - {name: tell, exec: {command: [/probe, notice]}}
  - {name: drain, awaitQuiet: {port: web}}
  - {name: remove-member, when: {reasons: [ScaleDown, ScaleToZero]}, sleep: 1ms}
`)
	e.Apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.$NAMESPACE.postlude.test}
spec:
  group: $NAMESPACE.postlude.test
  names: {kind: Rollout, plural: rollouts}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`)
	e.Eventually("the kind to be served", func() error {
		return e.TryApply("apiVersion: $NAMESPACE.postlude.test/v1\nkind: Rollout\nmetadata: {name: canary}")
	})
	uid := e.Kubectl("get", "rollouts."+e.Namespace+".postlude.test", "canary", "--output", "jsonpath={.metadata.uid}")
	pods := witnesses{kind: "ReplicaSet", replicas: 2, program: serving(8080),
		metadata: "ownerReferences: [{apiVersion: $NAMESPACE.postlude.test/v1, kind: Rollout, name: canary, controller: true, uid: " + uid + "}]"}.start(e)

	e.Kubectl("scale", "replicaset/app", "--replicas=1")
	e.AwaitRecord(firstToGo(e, pods))
	e.Kubectl("scale", "replicaset/app", "--replicas=0")
	for _, pod := range pods {
		record := expectTold(e, pod, "Unknown/Unknown")
		e.ExpectAction(record, "drain", v1alpha1.ResultSucceeded)
		e.ExpectAction(record, "remove-member", v1alpha1.ResultSkipped)
	}
}

func TestHookOfADeletedNamespaceLeavesARecord(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", "containers: [{name: app}]")
	e.Kubectl("create", "configmap", "members")
	e.Kubectl("create", "role", "labeller", "--verb=patch", "--resource=configmaps")
	e.Kubectl("create", "rolebinding", "labeller", "--role=labeller", "--serviceaccount="+e.Namespace+":default")
	pod := witnesses{kind: "StatefulSet", program: "lifecycle: {preStop: {exec: {command: [/probe, label, members]}}}"}.start(e)[0]
	e.DeleteNamespace()

	record := expectRecorded(e, pod, "NamespaceDeletion/NoRestart")
	e.AwaitGone(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}})
	if !e.Exists(record) {
		t.Error("the record went with the namespace")
	}
	// From 1.33 the pods go first. Before that, the hook races the deletion of what it needs.
	hook := e.Action(record, "preStop")
	worked := hook.Result == v1alpha1.ResultSucceeded && strings.Contains(hook.Output, `"left":"app-0"`)
	saysWhyNot := hook.Result == v1alpha1.ResultFailed && strings.Contains(hook.Output, " answered 40")
	if !worked && !saysWhyNot {
		t.Errorf("the hook is recorded as %s, with the output %q", hook.Result, hook.Output)
	}
}

func TestHookOutputOutlivesThePod(t *testing.T) {
	t.Parallel()
	for code, result := range map[int32]v1alpha1.Result{0: v1alpha1.ResultSucceeded, 3: v1alpha1.ResultFailed} {
		t.Run(fmt.Sprint("exit ", code), func(t *testing.T) {
			e := harness.New(t)
			record := deleteUnder(e, "containers: [{name: app}]",
				witnesses{program: fmt.Sprintf(`lifecycle: {preStop: {exec: {command: [/probe, exit, "%d", goodbye]}}}`, code)})
			e.AwaitGone(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "app"}})
			e.Get(record.Name, record)

			hook := e.ExpectAction(record, "preStop", result)
			if hook.Output != "stdout: goodbye\nstderr: goodbye\n" || hook.ExitCode == nil || *hook.ExitCode != code || duration(hook) <= 0 {
				t.Errorf("the hook is recorded as %+v", hook)
			}
		})
	}
}
