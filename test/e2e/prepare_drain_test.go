//go:build e2e

package e2e

import (
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/test/harness"
)

// startSingleReplica applies examples/single-replica.yaml with more entries in its pod's spec, and returns that pod, which is on the node.
func startSingleReplica(e *harness.Env, node, placement string, oldNew ...string) *corev1.Pod {
	e.T.Helper()
	const containers = "\n      containers:"
	policy, workload, _ := strings.Cut(e.ReadFile("examples/single-replica.yaml", append(oldNew,
		"image: example.com/your/web", "image: "+harness.ImageProbe+"\n        "+servesHooks,
		containers, "\n      <<: {"+placement+"}"+containers)...), "\n---\n")
	e.Apply(policy)
	e.AwaitPolicy("web")
	e.AwaitAgentMounted("web", node)
	e.Apply(workload)
	pod := e.AwaitPods("app=web", 1)[0]
	expectOnNode(e, pod, node)
	return pod
}

func TestPrepareDrainsOneReplicaWithNoFailedRequest(t *testing.T) {
	free := harness.New(t)
	budgeted, cramped, node := free.Another(), free.Another(), free.SpareNode()
	pods := map[*harness.Env]*corev1.Pod{
		free:     startSingleReplica(free, node, preferring(node)),
		budgeted: startSingleReplica(budgeted, node, preferring(node)),
		cramped:  startSingleReplica(cramped, node, pinnedTo(node), "timeout: 10m", "timeout: 8s"),
	}
	applyBudget(budgeted, "web", "minAvailable: 1", 1)
	loads := map[*harness.Env]*harness.Load{free: free.Load("http://web"), budgeted: budgeted.Load("http://web")}

	var flags []string
	if !free.AwaitAgentMounted("web", node) {
		flags = []string{"--delete-emptydir-data"}
	}
	drain := startDrain(free, node, flags...)
	drain.awaitSuccess()

	for e, load := range loads {
		load.AwaitMore(50)
		if counts := load.Stop(); counts.Lost > 0 {
			t.Errorf("requests were lost in %s: %+v", e.Namespace, counts)
		}
		rec := expectRecorded(e, pods[e], "Eviction/RestartElsewhere")
		e.ExpectAction(rec, "surge", v1alpha1.ResultSucceeded)
		e.ExpectAction(rec, "quiet", v1alpha1.ResultSucceeded)
		expectOnNode(e, awaitSettled(e, "app=web", 1)[0], "node2")
	}
	expectOutcome(cramped, cramped.AwaitRecord(pods[cramped]), "surge", v1alpha1.ResultTimedOut, "cannot be scheduled")
	for e, pod := range pods {
		drain.awaitRefusal(pod, "surge")
		owner := &appsv1.Deployment{}
		e.Get("web", owner)
		for _, words := range refusalOf(pod, "surge") {
			expectText(e, "the Deployment's event", e.AwaitEvent(owner, record.EventPreparing).Message, words)
		}
	}
}

// Both pods see the same cordon come and go. Only the one that an autoscaler asked for goes on leaving.
func TestPrepareUndoesAnInterruptedDrainButNotAnAutoscalersEviction(t *testing.T) {
	e := harness.New(t)
	node, s := e.SpareNode(), e.Sink()
	answerNotYet(s, "/leave")
	e.Policy("witness", prepareOf(sinkHook("leave", undoAt("/resume"))))
	e.Apply(witnesses{kind: "Deployment", name: "scaled", pod: pinnedTo(node)}.manifest())
	drained, scaled := witnesses{kind: "Deployment", name: "drained", pod: pinnedTo(node)}.start(e)[0], e.AwaitPods("app=scaled", 1)[0]

	const autoscalers = "ToBeDeletedByClusterAutoscaler=1:NoSchedule"
	e.Taint(node, autoscalers)
	e.Cordon(node)
	if err := tryEvict(e, scaled, *metav1.NewDeleteOptions(17)); !apierrors.IsTooManyRequests(err) {
		t.Fatalf("the autoscaler was answered: %v", err)
	}
	e.Kubectl("taint", "node", node, autoscalers+"-")

	drain := startDrain(e, node, "--pod-selector", "app=drained")
	drain.awaitRefusal(drained, "leave")
	first := awaitPrepareHook(e, drained, "leave", v1alpha1.ResultRunning).Status.Notice.ID
	drain.interrupt()
	e.Kubectl("uncordon", node)
	e.ExpectAction(e.AwaitPhase(drained, v1alpha1.PhaseCancelled), "leave", v1alpha1.ResultCancelled)
	if undone := attemptsAt(e, s, "/resume"); len(undone) != 1 || undone[0].ID != first {
		t.Errorf("the undo was told %+v, want only %s", undone, first)
	}
	expectServing(e, drained, scaled)

	answerDone(s, "/leave")
	e.AwaitGone(scaled)
	rec := expectRecorded(e, scaled, "Eviction/RestartElsewhere")
	e.ExpectAction(rec, "leave", v1alpha1.ResultSucceeded)
	if grace := rec.Status.GracePeriod.Effective; grace != "17s" {
		t.Errorf("the pod was given %s, which is not what the autoscaler asked for", grace)
	}
	expectServing(e, drained)

	evictInVain(e, drained, "leave")
	again := e.AwaitPhase(drained, v1alpha1.PhaseSucceeded)
	if e.ExpectAction(again, "leave", v1alpha1.ResultSucceeded); again.Status.Notice.ID == first {
		t.Errorf("the second attempt has the id of the first, %s", first)
	}
	expectCalls(e, s, "/resume", 1)
}

func TestPrepareSparesASuccessorUnlessItsOwnNodeIsDrained(t *testing.T) {
	e := harness.New(t)
	node, s := e.SpareNode(), e.Sink()
	answerNotYet(s, "/leave")
	e.Policy("witness", prepareOf(sinkHook("leave")))
	first := witnesses{kind: "StatefulSet", pod: preferring(node)}.start(e)[0]
	expectOnNode(e, first, node)

	// The drain sleeps between its tries. Here it wakes only once the name is another pod's.
	drain := startDrain(e, node, "--pod-selector", "app=app")
	drain.awaitRefusal(first, "leave")
	drain.signal(syscall.SIGSTOP)
	answerDone(s, "/leave")
	second := awaitSuccessor(e, first)
	drain.signal(syscall.SIGCONT)
	drain.awaitSuccess()
	expectOnNode(e, second, "node2")
	if e.AwaitPod(second.Name).UID != second.UID || len(e.Records(second)) > 0 {
		t.Fatal("the drain reached the successor")
	}

	// An eviction that names the UID does reach it, and the next successor is back on the spare node.
	e.Kubectl("uncordon", node)
	evictInVain(e, second, "leave")
	third := awaitSuccessor(e, second)
	expectOnNode(e, third, node)
	if err := tryEvict(e, third, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("an eviction by name alone was not answered with 404, but: %v", err)
	}
	startDrain(e, node, "--pod-selector", "app=app").awaitSuccess()
	if e.Exists(third) {
		t.Error("the drain of the successor's own node returned with the successor still there")
	}
}
