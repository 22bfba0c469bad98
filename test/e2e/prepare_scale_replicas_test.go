//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// drainingTest puts the policy of witnesses in force, with one prepare hook that runs until the sink's /drain is done.
func drainingTest(t *testing.T) (*harness.Env, *harness.Sink) {
	t.Helper()
	e := harness.New(t)
	s := e.Sink()
	answerNotYet(s, "/drain")
	e.Policy("witness", prepareOf(sinkHook("drain")))
	return e, s
}

// expectOnlyVictim waits for the next attempt at /drain after the earlier ones, tempts the
// pods' owner to pick another pod, and checks that none is prepared or deleted. It returns the one victim, and the others.
func expectOnlyVictim(e *harness.Env, s *harness.Sink, pods []*corev1.Pod, earlier int) (victim *corev1.Pod, others []*corev1.Pod) {
	e.T.Helper()
	e.Eventually("a pod to prepare", func() error {
		attempts := attemptsAt(e, s, "/drain")
		if len(attempts) <= earlier {
			return fmt.Errorf("there have been %d attempts", len(attempts))
		}
		victim = e.Pod(attempts[earlier].Name)
		return nil
	})
	others = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.UID == victim.UID })
	// A change to any pod has its owner try again at once, and a ReplicaSet prefers the cheapest.
	e.Patch(others[0], fmt.Sprintf(`metadata: {annotations: {%s: "%d"}}`, corev1.PodDeletionCost, -1-earlier))
	e.Consistently("one pod to prepare", 3*time.Second, func() error {
		if attempts := attemptsAt(e, s, "/drain")[earlier:]; len(attempts) > 1 {
			return fmt.Errorf("%s has begun beside %s", attempts[1].Name, victim.Name)
		}
		return nil
	})
	expectServing(e, pods...)
	return victim, others
}

func TestPrepareTakesOnePodOfADeploymentThatIsScaledDown(t *testing.T) {
	e, s := drainingTest(t)
	witnesses{kind: "Deployment", replicas: 4}.start(e)
	deployment := &appsv1.Deployment{}
	e.Get("app", deployment)
	var pods []*corev1.Pod
	for round, c := range []struct {
		strategy string
		detached bool
	}{
		{"{type: Recreate, rollingUpdate: null}", false},
		{"{type: RollingUpdate, rollingUpdate: {maxSurge: 0}}", false},
		{"{type: RollingUpdate, rollingUpdate: {maxSurge: 1}}", true},
	} {
		e.Patch(deployment, "spec: {replicas: 4, strategy: "+c.strategy+"}")
		pods = awaitSettled(e, "app=app", 4)
		scaleApp(e, "deployment", 3)
		var victim *corev1.Pod
		if victim, pods = expectOnlyVictim(e, s, pods, round); isDetached(e.Pod(victim.Name)) != c.detached {
			t.Errorf("under %s, the pod has left its ReplicaSet: %t", c.strategy, !c.detached)
		}
		answerDone(s, "/drain")
		e.ExpectAction(expectRecorded(e, victim, "ScaleDown/NoRestart"), "drain", v1alpha1.ResultSucceeded)
		answerNotYet(s, "/drain")
		awaitSettled(e, "app=app", 3)
		expectServing(e, pods...)
	}

	// A budget is for evictions, and this one would allow none.
	e.Apply(`
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: app}
spec: {maxUnavailable: 0, selector: {matchLabels: {app: app}}}
`)
	scaleApp(e, "deployment", 0)
	for _, pod := range pods {
		awaitPrepareHook(e, pod, "drain", v1alpha1.ResultRunning)
	}
	answerDone(s, "/drain")
	for _, pod := range pods {
		e.ExpectAction(expectRecorded(e, pod, "ScaleToZero/NoRestart"), "drain", v1alpha1.ResultSucceeded)
	}
	awaitSettled(e, "app=app", 0)
}

func TestPrepareLetsARolloutCompleteWhileReplicasMove(t *testing.T) {
	e, s := drainingTest(t)
	old := witnesses{kind: "Deployment", replicas: 2}.start(e)
	e.Kubectl("rollout", "restart", "deployment/app")
	s.Await("/drain", 1)
	for _, replicas := range []int{3, 1, 3} {
		scaleApp(e, "deployment", replicas)
	}
	e.Kubectl("rollout", "status", "deployment/app")
	expectServing(e, old...) // No hook has ended, and the rollout has not waited.

	served := slices.DeleteFunc(e.Pods("app=app"), func(pod *corev1.Pod) bool { return !harness.IsReady(pod) })
	for _, replicas := range []int{1, 2} {
		scaleApp(e, "deployment", replicas)
	}
	answerDone(s, "/drain")
	e.Kubectl("rollout", "status", "deployment/app")
	for _, pod := range awaitSettled(e, "app=app", 2) {
		if pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == old[0].Labels[appsv1.DefaultDeploymentUniqueLabelKey] {
			t.Errorf("%s is of the old template", pod.Name)
		}
	}
	for _, pod := range served {
		if !e.Exists(pod) {
			e.ExpectAction(e.AwaitRecord(pod), "drain", v1alpha1.ResultSucceeded)
		}
	}
}

func TestPrepareKeepsADaemonSetsRolloutToMaxUnavailable(t *testing.T) {
	e, s := drainingTest(t)
	nodes := []string{"node1", "node2", "node3"}
	old := witnesses{kind: "DaemonSet", replicas: len(nodes), pod: affinityFor(nodes)}.start(e)
	e.Kubectl("rollout", "restart", "daemonset/app")
	expectOnlyVictim(e, s, old, 0)

	answerDone(s, "/drain")
	e.Eventually("the rollout to complete", func() error {
		ready := slices.DeleteFunc(e.Pods("app=app"), func(pod *corev1.Pod) bool { return !harness.IsReady(pod) })
		if len(ready) < len(nodes)-1 {
			t.Fatalf("only %d of %d pods are ready", len(ready), len(nodes))
		}
		if len(ready) < len(nodes) || slices.ContainsFunc(old, func(pod *corev1.Pod) bool { return e.Exists(pod) }) {
			return fmt.Errorf("%d pods are ready, or an old one is left", len(ready))
		}
		return nil
	})
	for _, pod := range old {
		e.ExpectAction(expectRecorded(e, pod, "Update/RestartInPlace"), "drain", v1alpha1.ResultSucceeded)
	}
}

func TestPrepareIsCalledOffByARollbackOfPodsThatStayInPlace(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	answerNotYet(s, "/drain")
	e.Policy("witness", prepareOf(sinkHook("drain", undoAt("/resume"))))
	e.Apply(witnesses{kind: "Deployment", spec: "strategy: {type: Recreate}"}.manifest() + "---\n" + witnesses{kind: "DaemonSet", pod: pinnedTo("node2")}.manifest())
	pods := e.AwaitPods("app=app", 2)
	setVersion := func(value string) {
		e.Kubectl("patch", "deployment/app", "daemonset/app", "--patch", fmt.Sprintf("spec: {template: {metadata: {annotations: {version: %s}}}}", value))
	}

	setVersion("two")
	for _, pod := range pods {
		awaitPrepareHook(e, pod, "drain", v1alpha1.ResultRunning)
	}
	setVersion("null")
	for _, pod := range pods {
		e.AwaitPhase(pod, v1alpha1.PhaseCancelled)
	}
	expectCalls(e, s, "/resume", len(pods))
	expectServing(e, pods...)

	answerDone(s, "/drain")
	setVersion("three")
	for _, pod := range pods {
		e.AwaitGone(pod)
		record := e.AwaitPhase(pod, v1alpha1.PhaseSucceeded)
		if e.ExpectAction(record, "drain", v1alpha1.ResultSucceeded); record.Status.Notice.Reason != string(notice.ReasonUpdate) {
			t.Errorf("%s ended for %s", pod.Name, record.Status.Notice.Reason)
		}
	}
	awaitSettled(e, "app=app", len(pods))
}

func TestPrepareFreesEveryPodWhenItIsTakenAway(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"the policy is deleted": {"delete", "terminationpolicy", "witness", "--wait=false"},
		"prepare is removed":    {"patch", "terminationpolicy", "witness", "--type=merge", "--patch", `{"spec": {"prepare": null}}`},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			// There is no sink, so the hook fails.
			e.Policy("witness", prepareOf(sinkHook("leave", onRemoval, "retries: 0"))+cleanupOf(sinkHook("wipe", onRemoval, "onFailure: Hold")))
			e.Apply(witnesses{kind: "StatefulSet"}.manifest() + "---\n" + witnesses{kind: "Deployment"}.manifest())
			pods := e.AwaitPods("app=app", 2)
			scaleApp(e, "statefulset", 0)
			scaleApp(e, "deployment", 0)
			for _, pod := range pods {
				e.AwaitPhase(pod, v1alpha1.PhaseHeld)
			}
			if !slices.ContainsFunc(e.Pods("app=app"), isDetached) {
				t.Error("the Deployment's pod has not left its ReplicaSet")
			}

			e.Kubectl(command...)
			awaitSettled(e, "app=app", 0)
			for _, pod := range pods {
				if wipe := e.Action(expectRecorded(e, pod, "ScaleToZero/NoRestart"), "wipe"); wipe.Attempts > 0 {
					t.Errorf("%s was wiped without its leave", pod.Name)
				}
			}
		})
	}
}

func TestPrepareForgetsNoLeaveWhoseRecordOrHookIsTakenAway(t *testing.T) {
	e := harness.New(t)
	// There is no sink, so the hook fails.
	wipe := cleanupOf(sinkHook("wipe", onRemoval))
	e.Policy("witness", prepareOf(sinkHook("leave", onRemoval, "retries: 0"))+wipe)
	e.Apply(witnesses{kind: "Deployment"}.manifest())
	pod := e.AwaitPods("app=app", 1)[0]
	scaleApp(e, "deployment", 0)
	held := e.AwaitPhase(pod, v1alpha1.PhaseHeld)

	e.Delete(held)
	restored := e.AwaitRecordThat(pod, "is written again", func(rec *v1alpha1.Termination) bool {
		return rec.UID != held.UID && rec.Status.Phase == v1alpha1.PhaseHeld
	})
	if restored.Status.Notice.ID != held.Status.Notice.ID {
		t.Errorf("the attempt %s was forgotten for %s", held.Status.Notice.ID, restored.Status.Notice.ID)
	}

	e.Policy("witness", prepareOf("{name: surge, when: {reasons: [Eviction]}, awaitReplacement: {}}")+wipe)
	e.Kubectl("annotate", "pod", pod.Name, v1alpha1.AnnotationRetry+"=1")
	rec := e.AwaitRecord(pod)
	e.ExpectAction(rec, "leave", v1alpha1.ResultMissed)
	e.ExpectAction(rec, "wipe", v1alpha1.ResultMissed)
}
