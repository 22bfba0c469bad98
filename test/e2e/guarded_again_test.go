//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// expectSpared checks that the pod's end became an Update, and that its successor found the disk whole.
func expectSpared(e *harness.Env, pod *corev1.Pod, file string) *v1alpha1.Termination {
	e.T.Helper()
	record := e.AwaitRecord(pod)
	if e.ExpectAction(record, "wipe", v1alpha1.ResultSkipped); record.Status.Notice.Reason != "Update" {
		e.T.Fatalf("the record says %s: %s", record.Status.Notice.Reason, record.Status.Evidence)
	}
	awaitStarts(e, file, 2)
	return record
}

// expectLeftAlone checks that nothing removes the file that a successor has written.
func expectLeftAlone(e *harness.Env, old *corev1.Pod, file string, pods int) {
	e.T.Helper()
	e.AwaitGone(old)
	e.AwaitPods("app=db", pods)
	e.Consistently("the successor's file to stay", 2*time.Second, func() error {
		if starts := startsOnDisk(e, file); starts != 1 {
			return fmt.Errorf("it shows %d starts", starts)
		}
		return nil
	})
}

func TestForcedReplaceWipesNothing(t *testing.T) {
	t.Parallel()
	for kind, file := range map[string]string{"StatefulSet": "db-0", "DaemonSet": "db", "Deployment": "db"} {
		t.Run(kind, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("db", "containers: [{name: db, steps: [{name: tell, exec: {command: [sh, -c, 'echo $KUBE_DELETE_REASON']}}]}]\n"+
				cleanupOf(wipeHook(wipeOnce, onRemoval)))
			db := store{kind: strings.TrimPrefix(kind, "StatefulSet"), replicas: 1}
			pod := db.start(e)
			e.Kubectl("replace", "--force", "--filename", manifestFile(e, strings.ReplaceAll(db.manifest(), "$NAMESPACE", e.Namespace)))
			record := expectSpared(e, pod, file)
			if told := e.Action(record, "tell"); told.Output != "Update\n" {
				t.Errorf("the step was told %q", told.Output)
			}
		})
	}
}

func TestReinstallStraightAfterThePodHasStoppedWipesNothing(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", cleanupOf(wipeHook("sleep 10; "+wipeOnce, onRemoval)))
	db := store{kind: "DaemonSet"}
	pod := db.start(e)
	e.Kubectl("delete", "daemonset", "db")
	e.AwaitPhase(pod, v1alpha1.PhaseCleaningUp)
	db.start(e)
	// On a slow machine the hook has begun by now.
	if wipe := e.Action(e.AwaitRecord(pod), "wipe"); wipe.Result != v1alpha1.ResultSkipped && wipe.Result != v1alpha1.ResultCancelled {
		t.Fatalf("the wipe is %s", wipe.Result)
	}
	awaitStarts(e, "db", 2)
}

func TestTrueUninstallStillWipes(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", cleanupOf(wipeHook(wipeOnce, onRemoval)))
	pod := store{kind: "DaemonSet"}.start(e)
	e.Kubectl("delete", "daemonset", "db")
	e.ExpectAction(expectRecorded(e, pod, "OwnerDeletion/NoRestart"), "wipe", v1alpha1.ResultSucceeded)
	awaitStarts(e, "db", 0)
}

func TestUndoneScaleDownWipesOnlyAMemberThatHasLeft(t *testing.T) {
	t.Parallel()
	// The pod stops only once the test has scaled back up.
	const linger = "containers: [{name: db, steps: [{name: linger, %s, exec: {command: [sh, -c, 'touch /data/wiping; until [ -e /data/go ]; do sleep 0.2; done']}}]}]\n"
	for name, c := range map[string]struct {
		guard    string
		replicas int
		wiped    bool
	}{
		"with no leave":      {guard: "timeout: 25s", replicas: 1},
		"after its leave":    {guard: onRemoval, replicas: 1, wiped: true},
		"but not after zero": {guard: onRemoval},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("db", fmt.Sprintf(linger, c.guard)+cleanupOf(memberWipeHook(wipeOnce, onRemoval)))
			pod := store{replicas: 2}.start(e)
			scaleStore(e, c.replicas)
			awaitTerminating(e, pod)
			awaitWiping(e)
			scaleStore(e, 2)
			e.On("node2", "touch", "/srv/"+e.Namespace+"/go")
			if !c.wiped {
				expectSpared(e, pod, pod.Name)
				return
			}
			e.ExpectAction(expectRecorded(e, pod, "ScaleDown/NoRestart"), "wipe", v1alpha1.ResultSucceeded)
			expectLeftAlone(e, pod, pod.Name, 2)
		})
	}
}

func TestHookThatIsGivenUpStopsBeforeTheSuccessorStarts(t *testing.T) {
	t.Parallel()
	deletePod := func(e *harness.Env, pod *corev1.Pod) { e.Delete(pod) }
	reapply := func(e *harness.Env, db store) { e.Apply(db.manifest()) }
	for name, c := range map[string]struct {
		db     store
		fields string
		remove func(*harness.Env, *corev1.Pod)
		giveUp func(*harness.Env, store)
		want   v1alpha1.Result
	}{
		"at its timeout": {store{replicas: 1}, "timeout: 20s", deletePod, func(*harness.Env, store) {}, v1alpha1.ResultTimedOut},
		"when it is released": {store{replicas: 1}, "retries: 3", deletePod,
			func(e *harness.Env, _ store) { plugin(e, "release", "pod/db-0", "--yes").expect(0) }, v1alpha1.ResultCancelled},
		"when the pod loses its label": {store{replicas: 1}, "retries: 3", deletePod,
			func(e *harness.Env, _ store) { e.Patch(e.Pod("db-0"), dropPolicyLabel) }, v1alpha1.ResultCancelled},
		"when a scale-down is undone": {store{replicas: 2}, onRemoval,
			func(e *harness.Env, _ *corev1.Pod) { scaleStore(e, 1) }, reapply, v1alpha1.ResultCancelled},
		"when a DaemonSet is reinstalled": {store{kind: "DaemonSet"}, onRemoval,
			func(e *harness.Env, _ *corev1.Pod) { e.Kubectl("delete", "daemonset", "db") }, reapply, v1alpha1.ResultCancelled},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			hook := wipeHook
			if c.db.replicas > 1 {
				hook = memberWipeHook
			}
			e.Policy("db", cleanupOf(hook(wipeForever, c.fields)))
			pod := c.db.start(e)
			file := pod.Name
			if c.db.kind != "" {
				file = "db"
			}
			c.remove(e, pod)
			awaitWiping(e)
			c.giveUp(e, c.db)
			e.ExpectAction(e.AwaitRecord(pod), "wipe", c.want)
			expectLeftAlone(e, pod, file, max(c.db.replicas, 1))
		})
	}
}

func TestOwnerOfAVersionThatIsNoLongerServedIsNotGone(t *testing.T) {
	e := harness.New(t)
	definition := func(servesOld bool) string {
		const schema = "schema: {openAPIV3Schema: {type: object}}"
		return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sprockets.postlude.test}
spec:
  group: postlude.test
  names: {kind: Sprocket, plural: sprockets}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, %s}, {name: v1alpha1, served: %t, storage: false, %[1]s}]`, schema, servesOld)
	}
	e.Apply(definition(true))
	e.Eventually("the kind to be served", func() error {
		return e.TryApply("apiVersion: postlude.test/v1alpha1\nkind: Sprocket\nmetadata: {name: s}")
	})
	owner := &unstructured.Unstructured{}
	owner.SetAPIVersion("postlude.test/v1alpha1")
	owner.SetKind("Sprocket")
	e.Get("s", owner)

	e.Policy("p", cleanupOf(sinkHook("wipe", "when: {reasons: [OwnerDeletion]}", "retries: 0")))
	first, pod := podUnder(e, "p", "first"), podUnder(e, "p", "app")
	for _, pod := range []*corev1.Pod{first, pod} {
		pod.Spec.SchedulerName, pod.OwnerReferences = "nobody", []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
		createPod(e, pod)
	}
	// Having read the owner once, the controller asks for that version again, and is answered with a 404.
	e.Delete(first)
	expectRecorded(e, first, "Deletion/Unknown")
	e.Apply(definition(false))
	e.Eventually("the old version to be withdrawn", func() error {
		if e.TryGet("s", owner.DeepCopy()) == nil {
			return fmt.Errorf("it is still served")
		}
		return nil
	})
	e.Delete(pod)
	e.ExpectAction(expectRecorded(e, pod, "Deletion/Unknown"), "wipe", v1alpha1.ResultSkipped)
}

func TestPodTooManyThatTheStatusCountsIsNoScaleDown(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", cleanupOf(sinkHook("leave", onScaleDown, "retries: 0")))
	sibling := witnesses{kind: "Deployment"}.start(e)[0]
	e.Kubectl("scale", "deployment/app", "--replicas=2")
	e.AwaitPods("app=app", 2)
	lift := obstruct(e, `{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}`, "true", func() error {
		return e.Client.Delete(e.Ctx, sibling, client.DryRunAll)
	})
	extra := podUnder(e, "witness", "extra")
	extra.Labels, extra.OwnerReferences = sibling.Labels, sibling.OwnerReferences
	extra.Spec.SchedulerName = "nobody" // A pod without a node is the first to be removed.
	createPod(e, extra)
	set := &appsv1.ReplicaSet{}
	e.Await("the status to count the pod", sibling.OwnerReferences[0].Name, set, func() bool { return set.Status.Replicas == 3 })
	lift()
	e.ExpectAction(expectRecorded(e, extra, "Unknown/Unknown"), "leave", v1alpha1.ResultSkipped)
}

func TestGuardedDeferredContainerIsCancelledByAReinstall(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", fmt.Sprintf(`deferContainers: [{name: wipe, %s, timeout: 25s, container: {image: %q,
  command: [sh, -c, "touch /data/wiping; sleep 1d"], volumeMounts: [{name: data, mountPath: /data}]}}]`, onRemoval, harness.ImageBusybox))
	db := store{kind: "DaemonSet"}
	pod := db.start(e)
	e.Kubectl("delete", "daemonset", "db")
	awaitWiping(e)
	e.Apply(db.manifest())
	e.ExpectAction(expectRecorded(e, pod, "Update/RestartInPlace"), "wipe", v1alpha1.ResultCancelled)
}

func TestSuccessorUnderAnotherPolicyWaitsForTheCancelledHook(t *testing.T) {
	e := harness.New(t)
	e.Policy("db", cleanupOf(wipeHook(wipeForever, onRemoval)))
	e.Policy("renamed", "recordTTL: 1h")
	db := store{kind: "DaemonSet"}
	pod := db.start(e)
	e.Kubectl("delete", "daemonset", "db")
	awaitWiping(e)
	e.Apply(strings.Replace(db.manifest(), "policy: db", "policy: renamed", 1))
	e.ExpectAction(e.AwaitRecord(pod), "wipe", v1alpha1.ResultCancelled)
	expectLeftAlone(e, pod, "db", 1)
}

func TestScaleDownThatOvertakesARestartIsMissedLoudly(t *testing.T) {
	e := harness.New(t)
	// The pod stops only once the test has scaled down.
	e.Policy("db", fmt.Sprintf(`containers: [{name: db, steps: [{name: leave, %s, exec: {command: ["true"]}},
  {name: linger, timeout: 25s, exec: {command: [sh, -c, 'touch /data/wiping; until [ -e /data/go ]; do sleep 0.2; done']}}]}]
`, onScaleDown)+cleanupOf(memberWipeHook(wipeOnce, onScaleDown)))
	pod := store{replicas: 2}.start(e)
	e.Delete(pod)
	awaitWiping(e)
	scaleStore(e, 1)
	e.On("node2", "touch", "/srv/"+e.Namespace+"/go")
	record := expectRecorded(e, pod, "Deletion/RestartInPlace")
	e.ExpectAction(record, "leave", v1alpha1.ResultMissed)
	e.ExpectAction(record, "wipe", v1alpha1.ResultMissed)
	awaitStarts(e, pod.Name, 1)
}
