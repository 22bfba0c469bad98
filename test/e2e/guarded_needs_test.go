//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// expectNotWiped checks that the pod's record failed with the wipe Missed for a cause, and that its disk is whole.
func expectNotWiped(e *harness.Env, pod *corev1.Pod, cause string) *v1alpha1.Termination {
	e.T.Helper()
	record := e.AwaitRecord(pod)
	expectOutcome(e, record, "wipe", v1alpha1.ResultMissed, cause)
	if record.Status.Phase != v1alpha1.PhaseFailed || startsOnDisk(e, pod.Name) == 0 {
		e.T.Fatalf("the record is %s, and the disk shows %d starts", record.Status.Phase, startsOnDisk(e, pod.Name))
	}
	e.AwaitEvent(pod, "ActionMissed")
	return record
}

func TestGuardedWipeFollowsOnlyALeaveThatSucceeded(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Policy("db", strings.Replace(leaveStep(`case $HOSTNAME in db-1) exit 1;; db-2) sleep 60;; esac`), "20s", "2s", 1)+
		cleanupOf(memberWipeHook(wipeOnce, onScaleDown), sinkHook("tell")))
	store{replicas: 4}.start(e)
	failed, slow, left := e.Pod("db-1"), e.Pod("db-2"), e.Pod("db-3")
	scaleStore(e, 1)
	expectNotWiped(e, failed, `step "leave" in container db, which failed`)
	expectNotWiped(e, slow, "which timed out")
	e.ExpectAction(e.AwaitPhase(left, v1alpha1.PhaseSucceeded), "wipe", v1alpha1.ResultSucceeded)
	awaitStarts(e, left.Name, 0)
	awaitMetric(e, 2, "postlude_actions_total", "stage=Cleanup", "result=Missed")

	want := []notice.Action{{Name: "leave", Stage: "Step", Container: "db", Result: "Failed"}, {Name: "wipe", Stage: "Cleanup", Result: "Missed"}}
	if !slices.ContainsFunc(s.Await("/tell", 3), func(r sink.Request) bool { return slices.Equal(noticeIn(e, r).Actions, want) }) {
		t.Errorf("no later hook was told of %+v", want)
	}
}

func TestGuardedWipeWithNoNeedsRunsRegardless(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", leaveStep("exit 1")+cleanupOf(memberWipeHook(wipeOnce, onScaleDown, "needs: []")))
	pod := store{replicas: 2}.start(e)
	scaleStore(e, 1)
	e.ExpectAction(e.AwaitRecord(pod), "wipe", v1alpha1.ResultSucceeded)
}

func TestGuardedWipeSparesAnOutdatedPodThatLacksTheLeave(t *testing.T) {
	e := harness.New(t)
	wipe := cleanupOf(memberWipeHook(wipeOnce, onScaleDown))
	e.Policy("db", wipe)
	pod := store{replicas: 2}.start(e)
	e.Policy("db", leaveStep("true")+wipe)
	scaleStore(e, 1)
	expectOutcome(e, expectNotWiped(e, pod, "leave"), "leave", v1alpha1.ResultMissed, "lacks")
}

func TestGuardedStepOfACrashLoopingMemberIsMissed(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", leaveStep("true"))
	e.Apply(store{replicas: 2, script: "[ $HOSTNAME = db-0 ] || exit 1; "}.manifest())
	pod := &corev1.Pod{}
	e.Await("the member to be backing off", "db-1", pod, func() bool {
		statuses := pod.Status.ContainerStatuses
		return len(statuses) == 1 && statuses[0].RestartCount > 0 && statuses[0].State.Running == nil
	})
	scaleStore(e, 1)
	record := e.AwaitRecord(pod)
	if expectOutcome(e, record, "leave", v1alpha1.ResultMissed, "not running"); record.Status.Phase != v1alpha1.PhaseFailed {
		t.Errorf("the record is %s", record.Status.Phase)
	}
	e.AwaitEvent(pod, "ActionMissed")
}

func TestGuardedWipeThatWasMissedHoldsUntilSomethingChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*harness.Env)
		want   v1alpha1.Result
	}{
		"a person overrides its needs": {func(e *harness.Env) { plugin(e, "retry", "pod/db-1", "--ignore-needs") }, v1alpha1.ResultSucceeded},
		"the member is wanted again":   {func(e *harness.Env) { scaleStore(e, 2) }, v1alpha1.ResultSkipped},
		"the namespace is deleted":     {(*harness.Env).DeleteNamespace, v1alpha1.ResultMissed},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("db", leaveStep("exit 1")+cleanupOf(memberWipeHook(wipeOnce, onScaleDown, "onFailure: Hold")))
			pod := store{replicas: 2}.start(e)
			scaleStore(e, 1)
			held := e.AwaitRecordThat(pod, "has stopped changing", func(r *v1alpha1.Termination) bool {
				return r.Status.Phase == v1alpha1.PhaseHeld || r.Status.Phase.Finished()
			})
			if e.ExpectAction(held, "wipe", v1alpha1.ResultMissed); held.Status.Phase != v1alpha1.PhaseHeld {
				t.Fatalf("the record is %s", held.Status.Phase)
			}
			c.change(e)
			e.AwaitGone(pod)
			if wiped := startsOnDisk(e, pod.Name) == 0; wiped != (c.want == v1alpha1.ResultSucceeded) {
				t.Errorf("the disk was wiped: %t", wiped)
			}
			if c.want != v1alpha1.ResultMissed { // That record goes with its namespace.
				e.ExpectAction(e.AwaitRecord(pod), "wipe", c.want)
			}
		})
	}
}

func TestCleanupRetryUsesThePolicyAsItIsNow(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	pod := failingHold(e, s)
	e.Policy("hold", cleanupOf(strings.Replace(sinkHook("refused", "retries: 0", "onFailure: Hold"), "/refused", "/corrected", 1)))
	e.Kubectl("annotate", "pod", pod.Name, v1alpha1.AnnotationRetry+"=1")
	if second := s.Await("", 2)[1]; second.Path != "/corrected" {
		t.Fatalf("the retry called %s", second.Path)
	}
	e.AwaitPhase(pod, v1alpha1.PhaseSucceeded)
}

func TestCleanupFollowsTheWebhookSpecificationsAnswers(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	const asked = 6 * time.Second // Longer than any backoff that one retry allows.
	s.Script("/broker", sink.Answer{Status: 202})
	s.Script("/busy", sink.Answer{Status: 429, Header: map[string]string{"Retry-After": "6"}}, sink.Answer{})
	s.Script("/leave", sink.Answer{Status: 202}, sink.Answer{Status: 202}, sink.Answer{})
	const guard = "when: {reasons: [Deletion]}"
	for _, pod := range []*corev1.Pod{
		deleteUnscheduled(e, "broker", sinkHook("broker", "timeout: 10s")),
		deleteUnscheduled(e, "busy", sinkHook("busy", "retries: 1")),
		deleteUnscheduled(e, "needed", sinkHook("leave", guard)+", "+sinkHook("wipe", guard)),
	} {
		if record := e.AwaitRecord(pod); record.Status.Phase != v1alpha1.PhaseSucceeded {
			t.Errorf("the record of %s is %s", pod.Name, record.Status.Phase)
		}
	}
	expectCalls(e, s, "/broker", 1)
	expectCalls(e, s, "/leave", 3)
	if busy := s.Await("/busy", 2); busy[1].Time.Sub(busy[0].Time) < asked {
		t.Errorf("a receiver that asked for %s was called again after %s", asked, busy[1].Time.Sub(busy[0].Time))
	}
}
