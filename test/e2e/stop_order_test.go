//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// applyProxiedApp creates a pod whose application's exit code says whether its last call through the proxy succeeded.
func applyProxiedApp(e *harness.Env, name, labels string) {
	e.T.Helper()
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {%s}}
spec:
  terminationGracePeriodSeconds: 300
  containers:
  - {name: proxy, image: %q, command: [/probe, serve]}
  - name: app
    image: %s
    command: [sh, -c, "trap 'sleep 3; exec wget -qO- http://127.0.0.1:8080' TERM; echo ready; sleep 1d & wait"]
`, name, labels, harness.ImageProbe, harness.ImageBusybox)
}

func awaitProxiedApp(e *harness.Env, name string) *corev1.Pod {
	e.T.Helper()
	pod := e.AwaitPod(name)
	awaitLogged(e, pod, "app", "ready")
	return pod
}

func TestStopProxyServesTheApplicationUntilItHasExited(t *testing.T) {
	e := harness.New(t)
	applyExamplePolicy(e, "app-with-proxy")
	const pods, together = 20, 5
	for first := 0; first < pods; first += together {
		var stopping []*corev1.Pod
		for i := range together {
			applyProxiedApp(e, fmt.Sprint("app-", first+i), v1alpha1.LabelPolicy+": app-with-proxy")
		}
		for i := range together {
			stopping = append(stopping, awaitProxiedApp(e, fmt.Sprint("app-", first+i)))
			e.Delete(stopping[i])
		}
		for _, pod := range stopping {
			record := expectCleanStop(e, pod)
			e.ExpectAction(record, "app-first", v1alpha1.ResultSucceeded)
			if code := *containerResult(e, record, "app").ExitCode; code != 0 {
				t.Errorf("the last call of %s failed with %d", pod.Name, code)
			}
		}
	}
}

// This is the control of the test above.
func TestStopWithoutAwaitExitTakesTheProxyAway(t *testing.T) {
	e := harness.New(t)
	applyProxiedApp(e, "app", "")
	if code := exitCodesAfter(e, awaitProxiedApp(e, "app"))["app"]; code == 0 {
		t.Error("the last call succeeded")
	}
}

// A member leads while it has /tmp/leader, and a request for /cgi-bin/promote makes it so. The first member to
// be replaced leads at the start, and hands over to one that is replaced later.
func TestStopLeaderHandsOverBeforeItOrItsSentinelIsSignalled(t *testing.T) {
	withAndWithoutPolicy(t, func(e trial) {
		receiver := e.Sink()
		e.Policy("db", `
containers:
- name: db
  steps:
  - name: hand-over
    exec:
      command:
      - sh
      - -c
      - |
        test -e /tmp/leader || exit 0
        while true; do
          for peer in db-1 db-0 db-2; do
            test $peer != $KUBE_DELETE_NAME && timeout 5 wget -qO- http://$peer.db:8080/cgi-bin/promote && exec rm /tmp/leader
          done
          sleep 1
        done
- name: sentinel
  steps: [{name: db-first, awaitExit: {container: db}}]
`)
		e.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app: db}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, %s: db}}
    spec:
      terminationGracePeriodSeconds: 300
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
      - name: db
        image: &image %s
        volumeMounts: &mounts [{name: tmp, mountPath: /tmp}]
        env: &env [{name: TELL, value: 'wget -qO- %s$(ls /tmp/leader); exit 0'}]
        readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
        command:
        - sh
        - -c
        - |
          trap "$TELL" TERM
          mkdir /cgi-bin
          printf '#!/bin/sh\ntouch /tmp/leader\necho\n' >/cgi-bin/promote
          chmod +x /cgi-bin/promote
          httpd -f -p 8080 -h / & wait
      - {name: sentinel, image: *image, volumeMounts: *mounts, env: *env, command: [sh, -c, 'trap "$TELL" TERM; sleep 1d & wait']}
`, e.label(), harness.ImageBusybox, receiver.URL("/stopped"))
		old := e.AwaitPods("app=db", 3)
		e.Kubectl("exec", "db-2", "--container", "db", "--", "touch", "/tmp/leader")
		e.Kubectl("rollout", "restart", "statefulset/db")
		for _, pod := range old {
			e.AwaitGone(pod)
		}

		leaders := 0
		for _, pod := range e.AwaitPods("app=db", 3) {
			leaders += strings.Count(e.Kubectl("exec", pod.Name, "--container", "db", "--", "ls", "/tmp"), "leader")
		}
		asLeader := len(receiver.Requests("/stopped/tmp/leader"))
		if (leaders == 1) != e.protected || (asLeader == 0) != e.protected || len(receiver.Requests("")) != 6 {
			e.T.Errorf("%d members lead; of %d signals, %d reached a leader's pod", leaders, len(receiver.Requests("")), asLeader)
		}
	})
}
