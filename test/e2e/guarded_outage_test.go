//go:build e2e

package e2e

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func guardedOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"guarded: a set is scaled twice":               scaledTwiceInAnOutage,
		"guarded: a set that was scaled before":        scaledOnceInAnOutage,
		"guarded: a member is told Unknown":            leaveSkippedInAnOutage,
		"guarded: a member is created without a leave": memberCreatedInAnOutage,
		"guarded: pods are created and end":            createdAndEndedInAnOutage,
		"guarded: a pod loses both labels":             bothLabelsLostInAnOutage,
	}
}

func scaledTwiceInAnOutage(e *harness.Env, next func()) {
	e.Policy("db", cleanupOf(memberWipeHook(wipeOnce, onScaleDown)))
	pod := store{replicas: 2}.start(e)
	next()
	scaleStore(e, 0)
	awaitStopped(e, pod)
	scaleStore(e, 1)
	next()
	e.ExpectAction(expectRecorded(e, pod, "Unknown/Unknown"), "wipe", v1alpha1.ResultSkipped)
}

// scaledOnceInAnOutage shows that changes before the outage cost a true scale-down nothing.
func scaledOnceInAnOutage(e *harness.Env, next func()) {
	e.Policy("db", cleanupOf(memberWipeHook(wipeOnce, onScaleDown)))
	pod := store{replicas: 2}.start(e)
	for seconds := range 2 {
		e.Kubectl("patch", "statefulset", "db", "-p", fmt.Sprintf(`{"spec": {"minReadySeconds": %d}}`, seconds+1))
	}
	e.Await("the changes to be noted", pod.Name, pod, func() bool { return pod.Annotations[v1alpha1.AnnotationOwnerGeneration] == "3" })
	next()
	scaleStore(e, 1)
	awaitStopped(e, pod)
	next()
	e.ExpectAction(expectRecorded(e, pod, "ScaleDown/NoRestart"), "wipe", v1alpha1.ResultSucceeded)
}

func leaveSkippedInAnOutage(e *harness.Env, next func()) {
	e.Policy("db", leaveStep("true")+cleanupOf(memberWipeHook(wipeOnce, onScaleDown)))
	pod := store{replicas: 2}.start(e)
	next()
	scaleStore(e, 1)
	awaitStopped(e, pod)
	next()
	expectOutcome(e, expectNotWiped(e, pod, "leave"), "leave", v1alpha1.ResultMissed, "told Unknown")
}

func memberCreatedInAnOutage(e *harness.Env, next func()) {
	e.Policy("db", leaveStep("true")+cleanupOf(memberWipeHook(wipeOnce, onScaleDown)))
	next()
	pod := store{replicas: 2}.start(e)
	next()
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, true)
	scaleStore(e, 1)
	expectOutcome(e, expectNotWiped(e, pod, "leave"), "leave", v1alpha1.ResultMissed, "lacks")
}

func createdAndEndedInAnOutage(e *harness.Env, next func()) {
	s := e.Sink()
	e.Policy("p", cleanupToSink)
	next()
	finished := podUnder(e, "p", "finished")
	finished.Spec.RestartPolicy, finished.Spec.Containers[0].Command = corev1.RestartPolicyNever, []string{"/probe", "exit", "0"}
	createPod(e, finished)
	e.Applyf("apiVersion: v1\nkind: Pod\nmetadata: {name: deleted, labels: {postlude.dev/policy: p}}\nspec: {terminationGracePeriodSeconds: 900, containers: [%s]}", lingeringServer)
	deleted := e.AwaitPod("deleted")
	e.Delete(deleted)
	e.Await("the pod to finish", finished.Name, finished, func() bool { return finished.Status.Phase == corev1.PodSucceeded })
	next()
	e.AwaitPhase(deleted, v1alpha1.PhaseStopping)
	letGo(e, deleted)
	for _, pod := range []*corev1.Pod{finished, deleted} {
		e.ExpectAction(e.AwaitRecord(pod), "cleanup", v1alpha1.ResultSucceeded)
	}
	expectCalls(e, s, "/cleanup", 2)
}

func bothLabelsLostInAnOutage(e *harness.Env, next func()) {
	e.Policy("p", cleanupToSink)
	pod := createUnscheduled(e, "p", "stripped")
	next()
	e.Patch(pod, "metadata: {labels: null}")
	e.Delete(pod)
	next()
	e.AwaitGone(pod)
}
