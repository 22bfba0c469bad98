//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

const inParallel = "podManagementPolicy: Parallel"

func scaleApp(e *harness.Env, kind string, replicas int) {
	e.T.Helper()
	e.Kubectl("scale", kind, "app", fmt.Sprint("--replicas=", replicas))
}

func expectOneAtATime(e *harness.Env, hooks []v1alpha1.Action) {
	e.T.Helper()
	slices.SortFunc(hooks, func(a, b v1alpha1.Action) int { return a.StartedAt.Compare(b.StartedAt.Time) })
	for i, next := range hooks[1:] {
		if next.StartedAt.Before(hooks[i].FinishedAt) {
			e.T.Errorf("one member's hook began at %v, and another's ran until %v", next.StartedAt, hooks[i].FinishedAt)
		}
	}
}

// awaitRefusalIn waits for an event of the owner that names the pod's hook, and the way to release it.
func awaitRefusalIn(e *harness.Env, owner *appsv1.StatefulSet, reason string, pod *corev1.Pod, hook string) {
	e.T.Helper()
	release := fmt.Sprintf("kubectl postlude release pod/%s -n %s", pod.Name, e.Namespace)
	e.Eventually(fmt.Sprintf("the event %s to name hook %s and `%s`", reason, hook, release), func() error {
		if !slices.ContainsFunc(e.Events(owner), func(event corev1.Event) bool {
			return event.Reason == reason && strings.Contains(event.Message, fmt.Sprintf("hook %q", hook)) && strings.Contains(event.Message, release)
		}) {
			return fmt.Errorf("the warnings are %q", e.Warnings(owner))
		}
		return nil
	})
}

func TestPrepareHookOutlastsTheGracePeriodAndHoldsAMemberIfItFails(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	// The hook asks its pod once a second, for five times the grace period. Then the sink decides how it ends.
	const script = `for i in 1 2 3 4 5 6 7 8 9 10; do wget -q -O /dev/null http://$KUBE_DELETE_POD_IP:8080/ || exit 1; sleep 1; done
wget -q -O /dev/null http://sink/$KUBE_DELETE_NAME`
	s.Script("/app-1", sink.Answer{Status: http.StatusInternalServerError})
	e.Policy("witness", prepareOf(hookWith(shellHook("leave", script), onScaleDown, "retries: 0"))+cleanupOf(sinkHook("wipe", onScaleDown)))
	pods := witnesses{kind: "StatefulSet", replicas: 3, spec: inParallel, pod: "terminationGracePeriodSeconds: 2", program: "command: [/probe, serve]"}.start(e)
	set := &appsv1.StatefulSet{}
	e.Get("app", set)

	scaleApp(e, "statefulset", 1)
	awaitRefusalIn(e, set, "FailedDelete", pods[2], "leave")
	record := expectRecorded(e, pods[2], "ScaleDown/NoRestart")
	e.ExpectAction(record, "leave", v1alpha1.ResultSucceeded)
	e.ExpectAction(record, "wipe", v1alpha1.ResultSucceeded)

	held := e.AwaitPhase(pods[1], v1alpha1.PhaseHeld)
	e.ExpectAction(held, "leave", v1alpha1.ResultFailed)
	awaitRefusalIn(e, set, "Held", pods[1], "leave")
	expectServing(e, pods[0], pods[1])
	expectCalls(e, s, "/app-1", 1)
	expectCalls(e, s, "/wipe", 1)
}

func TestPrepareIsCalledOffWhenTheMemberIsWantedAgain(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Policy("witness", prepareOf(sinkHook("first", undoAt("/undo-first")), sinkHook("second", undoAt("/undo-second")), sinkHook("leave", onScaleDown))+
		fmt.Sprintf(`containers: [{name: app, steps: [{name: tell, %s, exec: {command: [/probe, notice]}}]}]
deferContainers: [{name: last, %[1]s, container: {image: %q, command: [/probe, notice]}}]
`, onScaleDown, harness.ImageProbe)+cleanupOf(sinkHook("wipe", onScaleDown)))
	pods := witnesses{kind: "StatefulSet", replicas: 2, spec: inParallel}.start(e)
	member := pods[1]

	answerNotYet(s, "/second")
	callOff := func(want verdict, remove, takeBack func()) string {
		t.Helper()
		before := len(s.Requests("/second"))
		remove()
		s.Await("/second", before+1)
		takeBack()
		record := e.AwaitPhase(member, v1alpha1.PhaseCancelled)
		e.ExpectAction(record, "second", v1alpha1.ResultCancelled)
		requests := s.Requests("")
		for i, path := range []string{"/undo-second", "/undo-first"} {
			request := requests[len(requests)-2+i]
			if told := noticeIn(e, request); request.Path != path || told.ID != record.Status.Notice.ID || verdictOf(told.Reason, told.Intention) != want {
				t.Errorf("%s was called with %+v, want %s with %s and the id %s", request.Path, told, path, want, record.Status.Notice.ID)
			}
		}
		expectServing(e, pods...)
		return record.Status.Notice.ID
	}
	scaledDown := callOff("ScaleDown/NoRestart", func() { scaleApp(e, "statefulset", 1) }, func() { scaleApp(e, "statefulset", 2) })
	updated := callOff("Update/RestartInPlace",
		func() { e.Kubectl("rollout", "restart", "statefulset/app") }, func() { e.Kubectl("rollout", "undo", "statefulset/app") })

	// A hook with no undo has begun, so this removal is finished, and is a ScaleDown to its end.
	answerDone(s, "/second")
	answerNotYet(s, "/leave")
	scaleApp(e, "statefulset", 1)
	id := noticeIn(e, s.Await("/leave", 1)[0]).ID
	scaleApp(e, "statefulset", 2)
	s.Await("/leave", len(s.Requests("/leave"))+2)
	expectServing(e, pods...)
	answerDone(s, "/leave")

	record := expectTold(e, member, "ScaleDown/NoRestart")
	if ids := []string{scaledDown, updated, id}; len(slices.Compact(slices.Sorted(slices.Values(ids)))) != 3 {
		t.Errorf("the three attempts have the ids %q", ids)
	}
	left := notice.Action{Name: "leave", Stage: string(v1alpha1.StagePrepare), Result: string(v1alpha1.ResultSucceeded)}
	for who, told := range map[string]notice.Notice{
		"the step":               testimonyIn(e, record).File,
		"the deferred container": readTestimony(e, e.ExpectAction(record, "last", v1alpha1.ResultSucceeded).Output).File,
		"the cleanup":            noticeIn(e, s.Await("/wipe", 1)[0]),
	} {
		if told.ID != id || told.Reason != notice.ReasonScaleDown || !slices.Contains(told.Actions, left) {
			t.Errorf("%s was told %+v, want a ScaleDown with the id %s and %+v", who, told, id, left)
		}
	}
	expectCalls(e, s, "/undo-first", 2)
	e.AwaitGone(member)
	awaitSettled(e, "app=app", 2)
}

func TestPrepareDelaysADeadMemberOnlyForItsScaleDown(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	answerNotYet(s, "/drain")
	e.Policy("witness", prepareOf(sinkHook("drain"), sinkHook("leave", onScaleDown))+cleanupOf(sinkHook("wipe", onScaleDown)))
	expectLeft := func(pod *corev1.Pod) v1alpha1.Action {
		t.Helper()
		record := expectRecorded(e, pod, "ScaleDown/NoRestart")
		e.ExpectAction(record, "wipe", v1alpha1.ResultSucceeded)
		e.AwaitGone(pod)
		return e.ExpectAction(record, "leave", v1alpha1.ResultSucceeded)
	}
	fail := func(pod *corev1.Pod) { e.Patch(pod, "spec: {activeDeadlineSeconds: 1}") }
	members := witnesses{kind: "StatefulSet", replicas: 2, spec: inParallel, program: `command: [/probe, exit, "1"]`}
	e.Apply(members.manifest())
	crashing := []*corev1.Pod{{}, {}}
	for i, pod := range crashing {
		e.Await("a crash loop", fmt.Sprint("app-", i), pod, func() bool {
			statuses := pod.Status.ContainerStatuses
			return len(statuses) > 0 && statuses[0].RestartCount > 0 && statuses[0].State.Running == nil
		})
	}

	// One that crashes is scaled away, and the other is mended by a rollout.
	scaleApp(e, "statefulset", 1)
	expectLeft(crashing[1])
	members.replicas, members.program = 3, ""
	pods := members.start(e)

	fail(pods[0])
	e.AwaitGone(pods[0])
	e.AwaitPod("app-0")

	// The StatefulSet has yet to ask for app-1 when that fails, and its cleanup must not begin before its leave.
	scaleApp(e, "statefulset", 1)
	awaitPrepareHook(e, pods[2], "drain", v1alpha1.ResultRunning)
	fail(pods[1])
	e.AwaitPhase(pods[1], v1alpha1.PhasePreparing)
	answerDone(s, "/drain")
	expectOneAtATime(e, []v1alpha1.Action{expectLeft(pods[2]), expectLeft(pods[1])})
}

func TestPrepareDelaysNeitherAPersonsDeleteNorACascade(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", prepareOf(hookWith(shellHook("leave", endlessScript), onRemoval))+cleanupOf(memberWipeHook(wipeOnce, onRemoval)))
	store{replicas: 3}.start(e)
	overtake := func(replicas int, want verdict, remove ...string) {
		t.Helper()
		pod := e.Pod(fmt.Sprint("db-", replicas))
		scaleStore(e, replicas)
		awaitHookRunning(e, pod)
		e.Kubectl(append(remove, "--wait=false")...)
		e.AwaitGone(pod)
		expectFreedAndStopped(e, pod)
		record := expectRecorded(e, pod, want)
		expectOutcome(e, record, "leave", v1alpha1.ResultMissed, "cannot be delayed")
		expectOutcome(e, record, "wipe", v1alpha1.ResultMissed, `"leave"`)
	}
	overtake(2, "ScaleDown/NoRestart", "delete", "pod", "db-2")
	overtake(1, "OwnerDeletion/NoRestart", "delete", "statefulset", "db")
	e.AwaitGone(podUnder(e, "db", "db-0"))
	for _, file := range []string{"db-0", "db-1", "db-2"} {
		awaitStarts(e, file, 1)
	}
}
