//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func TestGuardedWipeSparesAClaimThatMembersShare(t *testing.T) {
	e := harness.New(t)
	e.Apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  claimRef: {namespace: $NAMESPACE, name: all}
  hostPath: {path: /srv/$NAMESPACE, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: all}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}`)
	t.Cleanup(func() { e.Kubectl("delete", "persistentvolume", e.Namespace, "--wait=false") })
	expectSharedVolumeSpared(e, "{name: data, persistentVolumeClaim: {claimName: all}}", "claim all")
}

func TestGuardedWipeSparesAHostPathThatMembersShare(t *testing.T) {
	e := harness.New(t)
	expectSharedVolumeSpared(e, storeVolume, "host path /srv/"+e.Namespace)
}

func TestGuardedWipeSparesAHostPathThatANeighbourStillWants(t *testing.T) {
	t.Parallel()
	// The neighbour has no policy, and takes its whole grace period to stop.
	startNeighbour := func(e *harness.Env) *corev1.Pod {
		e.Applyf(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: neighbour}
spec: {selector: {matchLabels: {app: neighbour}}, template: {metadata: {labels: {app: neighbour}},
  spec: {%s, volumes: [%s], terminationGracePeriodSeconds: 120,
    containers: [{name: c, image: %q, command: [sleep, 1d], volumeMounts: [{name: data, mountPath: /data, subPath: neighbour}]}]}}}
`, pinnedTo("node2"), storeVolume, harness.ImageBusybox)
		pod := e.AwaitPods("app=neighbour", 1)[0]
		e.T.Cleanup(func() {
			e.Kubectl("delete", "statefulset/neighbour", "pod/neighbour-0", "--grace-period=1", "--wait=false", "--ignore-not-found")
		})
		return pod
	}
	for name, c := range map[string]struct {
		// before and after happen around the deletion of the store. With after, the hook's pod cannot be scheduled.
		before, after func(*harness.Env)
		want          v1alpha1.Result
	}{
		"it restarts": {before: func(e *harness.Env) { e.Delete(startNeighbour(e)) }, want: v1alpha1.ResultMissed},
		"it goes for good": {want: v1alpha1.ResultSucceeded, before: func(e *harness.Env) {
			pod := startNeighbour(e)
			e.Delete(pod)
			e.Kubectl("delete", "statefulset", "neighbour")
		}},
		"it arrives while the Job waits": {want: v1alpha1.ResultMissed, after: func(e *harness.Env) {
			e.Eventually("the hook's pod", func() error {
				if len(e.Pods(v1alpha1.LabelSubjectUID)) == 0 {
					return errors.New("there is none")
				}
				return nil
			})
			startNeighbour(e)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			wipe := wipeHook(wipeOnce, onRemoval)
			if c.after != nil {
				wipe = strings.Replace(wipe, "{spec: {", "{spec: {nodeSelector: {postlude.test/never: x}, ", 1)
			}
			e.Policy("db", cleanupOf(wipe))
			pod := store{replicas: 1}.start(e)
			if c.before != nil {
				c.before(e)
			}
			if e.Kubectl("delete", "statefulset", "db"); c.after != nil {
				c.after(e)
			}
			if action := e.ExpectAction(e.AwaitRecord(pod), "wipe", c.want); c.want == v1alpha1.ResultMissed {
				expectText(e, "the wipe's message", action.Message, "is shared with pod neighbour-0")
			}
		})
	}
}

func expectSharedVolumeSpared(e *harness.Env, shared, called string) {
	wipe := wipeHook(wipeOnce, onScaleDown, "onFailure: Hold")
	e.Policy("db", cleanupOf(wipe))
	pod := store{replicas: 2, volume: shared}.start(e)
	scaleStore(e, 1)
	held := e.AwaitPhase(pod, v1alpha1.PhaseHeld)
	expectText(e, "the wipe's message", e.ExpectAction(held, "wipe", v1alpha1.ResultMissed).Message, called+" is shared with pod db-0")
	awaitStarts(e, pod.Name, 1)

	e.Policy("db", cleanupOf(withOwnVolume(wipe, shared)))
	plugin(e, "retry", pod.Name).expect(0)
	e.AwaitPhase(pod, v1alpha1.PhaseSucceeded)
	awaitStarts(e, pod.Name, 0)
}

func TestWipeOfAHostPathRunsOnThePodsNodeThoughAnotherWouldDo(t *testing.T) {
	e := harness.New(t)
	const prefersNode1 = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: " +
		"[{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}}]}}, "
	e.Policy("db", cleanupOf(strings.NewReplacer("placement: SameNode, ", "", "{spec: {", "{spec: {"+prefersNode1).Replace(wipeHook(wipeOnce, onRemoval))))
	pod := store{replicas: 1}.start(e)
	awaitStarts(e, pod.Name, 1)
	scaleStore(e, 0)
	e.ExpectAction(e.AwaitRecord(pod), "wipe", v1alpha1.ResultSucceeded)
	if startsOnDisk(e, pod.Name) != 0 {
		t.Error("the hook wiped another node's disk")
	}
}

func TestBlankWhenIsRefusedHoweverItIsApplied(t *testing.T) {
	e := harness.New(t)
	manifest := func(when string) string {
		return saveManifest(e, "apiVersion: postlude.dev/v1alpha1\nkind: TerminationPolicy\nmetadata: {name: db}\nspec:\n  "+cleanupOf(wipeHook(wipeOnce, when)))
	}
	expectRefused := func(commands ...string) {
		t.Helper()
		for _, command := range commands {
			_, err := e.TryKubectl(append(strings.Fields(command), "--filename", manifest("when: "))...)
			expectRefusal(e, command, err, "spec.cleanup[0].when", "blank")
		}
	}
	expectRefused("create", "apply", "apply --server-side")
	e.Kubectl("apply", "--filename", manifest(onScaleDown))
	expectRefused("replace", "apply")
	e.Kubectl("apply", "--server-side", "--filename", manifest(onScaleDown))
	expectRefused("apply --server-side")
}

func TestPodThatIsOlderThanItsPolicyIsRecordedUnderItsDeployment(t *testing.T) {
	e := harness.New(t)
	e.Apply(strings.Replace(store{kind: "Deployment"}.manifest(), ", postlude.dev/policy: db", "", 1))
	pod := e.AwaitPods("app=db", 1)[0]
	awaitBound(e, pod, e.ClusterPolicy("db", ""))
	e.Kubectl("rollout", "restart", "deployment/db")
	if owners := e.AwaitRecord(pod).Status.Owners; len(owners) != 2 || owners[1].Kind != "Deployment" {
		t.Errorf("its record has the owners %+v", owners)
	}
}
