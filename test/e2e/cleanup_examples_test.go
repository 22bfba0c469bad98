//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

func applyCleanupExample(e *harness.Env, name string, oldNew ...string) {
	e.T.Helper()
	e.ApplyFile("examples/"+name+".yaml", append(oldNew, "image: busybox", "image: "+harness.ImageBusybox)...)
}

func TestCleanupExampleUndoesAHostChange(t *testing.T) {
	e := harness.New(t)
	spool := "/srv/" + e.Namespace
	applyCleanupExample(e, "undo-host-change", "/var/lib/spooler", spool)
	pod := e.AwaitPods("app=spooler", 1)[0]
	if listed := e.On(pod.Spec.NodeName, "ls", spool); !strings.Contains(listed, pod.Name) {
		t.Fatalf("the init container left %q", listed)
	}
	e.Kubectl("delete", "deployment", "spooler")
	e.AwaitGone(pod)
	if listed := e.On(pod.Spec.NodeName, "ls", spool); listed != "" {
		t.Errorf("the node still has %q", listed)
	}
}

func TestCleanupExampleDeregistersARunnerThatIsEvicted(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/deregister", sink.Answer{Status: 503}, sink.Answer{Status: 503}, sink.Answer{})
	applyCleanupExample(e, "deregister", "name: registry", "name: sink", "http://registry", "http://sink", "1Gi", "1Mi")
	pod := e.AwaitPods("app=runner", 1)[0]
	s.Await("/register", 1)
	e.Exec(pod.Name, "dd", "if=/dev/zero", "of=/work/big", "bs=1M", "count=2")

	record := expectRecorded(e, pod, "NodePressure/RestartElsewhere")
	e.ExpectAction(record, "deregister", v1alpha1.ResultSucceeded)
	if told := noticeIn(e, s.Await("/deregister", 3)[2]); told.Name != pod.Name || told.Annotations["example.com/pool"] != "linux-small" {
		t.Errorf("the service was told %+v", told)
	}
	// Nobody has deleted the failed pod, and we no longer hold it.
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, false)
}

func TestCleanupExampleDeregistersARunnerWhoseNodeDisappears(t *testing.T) {
	e := harness.New(t)
	s, node := e.Sink(), e.SpareNode()
	applyCleanupExample(e, "deregister", "name: registry", "name: sink", "http://registry", "http://sink",
		"      containers:", fmt.Sprintf("      nodeName: %s\n      containers:", node))
	pod := e.AwaitPods("app=runner", 1)[0]
	e.PowerOff(node)
	takeOutOfService(e, node)
	expectStopConfirmed(e, expectRecorded(e, pod, "NodeLost/RestartElsewhere"), false)
	if told := noticeIn(e, s.Await("/deregister", 1)[0]); told.Node != node {
		t.Errorf("the service was told %+v", told)
	}
}

func TestCleanupExampleWipesAClaimOnScaleDownOnly(t *testing.T) {
	e := harness.New(t)
	directory := func(ordinal int) string { return fmt.Sprintf("/srv/%s-%d", e.Namespace, ordinal) }
	for ordinal := range 2 {
		e.Applyf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE-%d}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: $NAMESPACE, name: data-store-%[1]d}
  hostPath: {path: %s, type: DirectoryOrCreate}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2]}]}]}}
`, ordinal, directory(ordinal))
	}
	expectStarts := func(ordinal, want int) {
		t.Helper()
		e.Eventually(fmt.Sprintf("member %d to have a history of %d starts", ordinal, want), func() error {
			history, _ := e.TryOn("node2", "cat", directory(ordinal)+"/history") // A wiped claim has no such file.
			if got := strings.Count(history, "started"); got != want {
				return fmt.Errorf("it has %d", got)
			}
			return nil
		})
	}
	applyCleanupExample(e, "wipe-on-scale-down")
	restarted := e.AwaitPod("store-1")
	expectStarts(1, 1)
	e.Delete(restarted)
	e.AwaitGone(restarted)
	expectStarts(1, 2)

	leaving := e.AwaitPod("store-1")
	e.Kubectl("scale", "statefulset", "store", "--replicas=1")
	e.AwaitGone(leaving)
	e.ExpectAction(e.AwaitRecord(leaving), "wipe", v1alpha1.ResultSucceeded)
	expectStarts(1, 0)

	last := e.AwaitPod("store-0")
	e.Kubectl("scale", "statefulset", "store", "--replicas=0")
	e.AwaitGone(last)
	expectStarts(0, 1)
}
