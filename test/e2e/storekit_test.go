//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/test/harness"
)

// A store is a workload named "db" on node2, whose pods each note their start in a file on their disk.

const (
	storeVolume = "{name: data, hostPath: {path: /srv/$NAMESPACE, type: DirectoryOrCreate}}"
	onScaleDown = "when: {reasons: [ScaleDown]}"
	// onRemoval is how a policy says "when the pod's place is given up".
	onRemoval = "when: {reasons: [ScaleDown, ScaleToZero, OwnerDeletion, NodeMismatch], intentions: [NoRestart]}"
	// wipeOnce and wipeForever remove the file of the pod that ended. The second ignores SIGTERM, as any shell loop does.
	wipeOnce    = `rm -f /data/$FILE`
	wipeForever = `while :; do rm -f /data/$FILE; touch /data/wiping; sleep 0.1; done`
)

type store struct {
	// kind defaults to StatefulSet, whose pods each have a file of their name. Others share the file "db".
	kind     string
	replicas int
	// script runs before a pod notes its start.
	script string
	// volume takes the place of the host path.
	volume string
}

func (s store) manifest() string {
	spec, file := fmt.Sprintf("replicas: %d, podManagementPolicy: Parallel,", s.replicas), "$HOSTNAME"
	switch s.kind {
	case "":
		s.kind = "StatefulSet"
	case "DaemonSet":
		spec, file = "", "db"
	default:
		spec, file = "replicas: 1,", "db"
	}
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: db}
spec: {%s selector: {matchLabels: {app: db}}, template: {
  metadata: {labels: {app: db, postlude.dev/policy: db}},
  spec: {%s, volumes: [%s],
    containers: [{name: db, image: %q, command: [sh, -c, %q], volumeMounts: [{name: data, mountPath: /data}]}]}}}
`, s.kind, spec, pinnedTo("node2"), cmp.Or(s.volume, storeVolume), harness.ImageBusybox, s.script+"trap exit TERM; echo start >>/data/"+file+"; sleep 1d & wait")
}

// start applies the store and returns its last pod.
func (s store) start(e *harness.Env) *corev1.Pod {
	e.T.Helper()
	e.Apply(s.manifest())
	pods := e.AwaitPods("app=db", max(s.replicas, 1))
	return pods[len(pods)-1]
}

// wipeHook runs a script on the disk of the pod that ended, with that pod's file in $FILE.
func wipeHook(script string, fields ...string) string {
	script = `FILE=db; [ -e /data/db ] || case $KUBE_DELETE_NAME in db-?) FILE=$KUBE_DELETE_NAME; esac; ` + script
	return fmt.Sprintf(`{name: wipe, %s, job: {placement: SameNode, podVolumes: [data], podTemplate: {spec: {containers: [
  {name: wipe, image: %q, command: [sh, -c, %q], volumeMounts: [{name: data, mountPath: /data}]}]}}}}`, strings.Join(fields, ", "), harness.ImageBusybox, script)
}

// memberWipeHook is for a store of several pods. They share their disk, so podVolumes would not lend it to a guarded hook.
func memberWipeHook(script string, fields ...string) string {
	return withOwnVolume(wipeHook(script, fields...), storeVolume)
}

// withOwnVolume has a wipeHook name its volume in place of borrowing it.
func withOwnVolume(hook, volume string) string {
	return strings.Replace(hook, "podVolumes: [data], podTemplate: {spec: {", "podTemplate: {spec: {volumes: ["+volume+"], ", 1)
}

// leaveStep is the part of a policy with a guarded step that runs a script.
func leaveStep(script string) string {
	return fmt.Sprintf("containers: [{name: db, steps: [{name: leave, %s, timeout: 20s, exec: {command: [sh, -c, %q]}}]}]\n", onScaleDown, script)
}

func cleanupOf(hooks ...string) string { return "cleanup: [" + strings.Join(hooks, ", ") + "]\n" }

func scaleStore(e *harness.Env, replicas int) {
	e.T.Helper()
	e.Kubectl("scale", "statefulset", "db", fmt.Sprint("--replicas=", replicas))
}

func startsOnDisk(e *harness.Env, file string) int {
	history, _ := e.TryOn("node2", "cat", "/srv/"+e.Namespace+"/"+file) // A disk that was wiped has no such file.
	return strings.Count(history, "start")
}

// awaitStarts waits until a file shows this many starts since it was last wiped.
func awaitStarts(e *harness.Env, file string, want int) {
	e.T.Helper()
	e.Eventually(fmt.Sprintf("%s to show %d starts", file, want), func() error {
		if got := startsOnDisk(e, file); got != want {
			return fmt.Errorf("it shows %d", got)
		}
		return nil
	})
}

func awaitWiping(e *harness.Env) {
	e.T.Helper()
	e.Eventually("the wipe to begin", func() error {
		_, err := e.TryOn("node2", "test", "-e", "/srv/"+e.Namespace+"/wiping")
		return err
	})
}
