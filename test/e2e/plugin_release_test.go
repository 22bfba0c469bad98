//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/test/harness"
)

// endlessScript ignores SIGTERM, as any shell loop does that is process 1.
const endlessScript = "while true; do sleep 1; done"

// awaitHookRunning waits for the pod of a subject's hook in the environment's namespace.
func awaitHookRunning(e *harness.Env, subject client.Object) *corev1.Pod {
	e.T.Helper()
	return e.AwaitPods(v1alpha1.LabelSubjectUID+"="+string(subject.GetUID()), 1)[0]
}

// expectFreedAndStopped is called the moment that a release has returned.
func expectFreedAndStopped(e *harness.Env, subject client.Object) {
	e.T.Helper()
	var pods corev1.PodList
	e.Must(e.Client.List(e.Ctx, &pods, client.MatchingLabels{v1alpha1.LabelSubjectUID: string(subject.GetUID())}))
	for i := range pods.Items {
		if !kube.Exited(&pods.Items[i]) {
			e.T.Errorf("%s was released while the hook pod %s ran", subject.GetName(), pods.Items[i].Name)
		}
	}
	e.AwaitGone(subject)
}

// podInEndlessCleanup returns a deleted pod whose hook runs until it is killed.
func podInEndlessCleanup(e *harness.Env) *corev1.Pod {
	e.T.Helper()
	e.Policy("endless", "cleanup: ["+shellHook("wipe", endlessScript)+"]")
	pod := createUnscheduled(e, "endless", "app")
	e.Delete(pod)
	awaitHookRunning(e, pod)
	return pod
}

// targetInEndlessTeardown returns a deleted Deployment whose hook runs in another namespace until it is killed.
func targetInEndlessTeardown(e *harness.Env) *appsv1.Deployment {
	e.T.Helper()
	e.Kubectl("create", "deployment", "web", "--image", harness.ImageProbe, "--replicas", "0")
	platform, web := e.Another(), &appsv1.Deployment{}
	teardownInForce(platform, "web", "target: {apiVersion: apps/v1, kind: Deployment, name: web, namespace: "+e.Namespace+"}\nafter: ["+shellHook("wipe", endlessScript)+"]")
	e.Get("web", web)
	e.Delete(web)
	awaitHookRunning(platform, web)
	return web
}

func TestPluginStopsAHookBeforeItReleases(t *testing.T) {
	t.Parallel()
	for ref, start := range map[string]func(*harness.Env) client.Object{
		"pod/app":    func(e *harness.Env) client.Object { return podInEndlessCleanup(e) },
		"deploy/web": func(e *harness.Env) client.Object { return targetInEndlessTeardown(e) },
	} {
		t.Run(strings.Split(ref, "/")[0], func(t *testing.T) {
			e := harness.New(t)
			// A tenant may read no node, and no Job in another namespace.
			e.Kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
			subject := start(e)
			plugin(e, "release", ref, "--as=tenant").expect(0, "waiting for", "Released 1 object")
			expectFreedAndStopped(e, subject)
			if wipe := e.ExpectAction(e.AwaitRecord(subject), "wipe", v1alpha1.ResultCancelled); wipe.Attempts != 1 {
				t.Errorf("the hook was started %d times", wipe.Attempts)
			}
		})
	}
}

func releaseOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"release stops the hook of an unlabelled pod": releasedWithoutLabels,
		"release stops a teardown's hook":             releasedDuringATeardown,
		"release shortens a hook's grace period":      releasedWithAPatientHook,
		"release does not wait for a lost node":       releasedWithALostNode,
		"release leaves no mark on a living pod":      releasedWhileLiving,
		"release frees pods that prepare":             releasedWhilePreparing,
		"plain kubectl ends preparations":             preparationsEndedByHand,
		"plain kubectl stops hooks first":             freedByHandDuringAHook,
	}
}

func releasedWithoutLabels(e *harness.Env, next func()) {
	pod := podInEndlessCleanup(e)
	next()
	e.Patch(pod, "metadata: {labels: null}")
	plugin(e, "release", "--all", "--yes").expect(0, "pod/app: waiting for hook pod", "Released")
	expectFreedAndStopped(e, pod)
	next()
	e.ExpectAction(e.AwaitRecord(pod), "wipe", v1alpha1.ResultCancelled)
	awaitNoHookJobs(e)
}

func releasedDuringATeardown(e *harness.Env, next func()) {
	e.Kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
	web := targetInEndlessTeardown(e)
	next()
	plugin(e, "release", "deploy/web", "--as=tenant", "--timeout=1s").expect(1, "is still held", "Postlude's controller", "cannot list", "--force")
	if !e.Exists(web) {
		e.T.Fatal("the target was freed by someone who could not see its hook")
	}
	plugin(e, "release", "deploy/web").expect(0, "waiting for hook pod", "Released 1 object")
	expectFreedAndStopped(e, web)
}

// heldWithAJob holds a pod while the controller is down, and gives it a hook's Job with these fields in its pod.
func heldWithAJob(e *harness.Env, next func(), podFields string) *corev1.Pod {
	e.Policy("p", cleanupToSink)
	pod := createUnscheduled(e, "p", "app")
	next()
	e.Delete(pod)
	e.Applyf(`
apiVersion: batch/v1
kind: Job
metadata: {name: wipe, labels: {%[1]s: "%[2]s"}}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {%[1]s: "%[2]s"}}
    spec: {restartPolicy: Never, containers: [{name: hook, image: %q, command: [sh, -c, %q]}], %s}
`, v1alpha1.LabelSubjectUID, pod.UID, harness.ImageBusybox, endlessScript, podFields)
	awaitHookRunning(e, pod)
	return pod
}

// A Job that was created before an upgrade has the grace period of its template.
func releasedWithAPatientHook(e *harness.Env, next func()) {
	pod := heldWithAJob(e, next, "terminationGracePeriodSeconds: 600")
	plugin(e, "release", "pod/app").expect(0, "waiting for hook pod", "Released 1 object")
	expectFreedAndStopped(e, pod)
}

func releasedWithALostNode(e *harness.Env, next func()) {
	node := e.SpareNode()
	pod := heldWithAJob(e, next, pinnedTo(node))
	e.PowerOff(node)
	plugin(e, "release", "pod/app", "--timeout=1s").expect(1, "is still held", "to stop on node "+node)
	e.DeleteNode(node)
	plugin(e, "release", "pod/app").expect(0, "Released 1 object")
	e.AwaitGone(pod)
}

func releasedWhileLiving(e *harness.Env, next func()) {
	s := e.Sink()
	e.Policy("p", cleanupToSink)
	pod := createUnscheduled(e, "p", "app")
	next()
	plugin(e, "release", "pod/app").expect(0, "Released 1 object", "gets its finalizer back")
	if left := e.Pod("app").Finalizers; slices.Contains(left, v1alpha1.FinalizerCleanup) {
		e.T.Errorf("the pod still has %v", left)
	}
	next()
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, true)
	e.Delete(pod)
	e.ExpectAction(e.AwaitRecord(pod), "cleanup", v1alpha1.ResultSucceeded)
	expectCalls(e, s, "/cleanup", 1)
}

func freedByHandDuringAHook(e *harness.Env, next func()) {
	pod := podInEndlessCleanup(e)
	next()
	runRecipe(e, "Free everything", "--all-namespaces", "--namespace="+e.Namespace)
	expectFreedAndStopped(e, pod)
}
