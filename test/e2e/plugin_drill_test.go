//go:build e2e

package e2e

import (
	"net/http"
	"testing"

	"postlude.dev/postlude/internal/cli/drill"
	"postlude.dev/postlude/test/harness"
)

func TestDrillAsksFirstAndFindsAKillWithoutAPolicy(t *testing.T) {
	e := harness.New(t)
	e.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: loop}
spec:
  terminationGracePeriodSeconds: 2
  containers: [{name: app, image: "postlude.test/busybox:1", command: [sh, -c, "while true; do sleep 1; done"]}]
`)
	pod := e.AwaitPod("loop")
	pluginWithInput(e, "no\n", "drill", "pod/loop").expect(1, "nothing will replace it", "nothing was changed")
	plugin(e, "drill", "pod/loop", "--yes", "--port", "81", "--lead", "20s").expect(1, "nothing was deleted", "got no answer")
	if e.Pod("loop").DeletionTimestamp != nil {
		t.Fatal("the pod was deleted")
	}
	pluginWithInput(e, "y\n", "drill", "pod/loop").expect(1, "Drill: Failed", "app was killed", "Advice")
	if e.Exists(pod) {
		t.Error("the pod is still there")
	}
}

func TestDrillHoldsADownloadOpen(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		policy string
		exit   int
		says   []string
	}{
		"SIGTERM cuts it":     {"{}", 1, []string{"Drill: Failed", "nginx exited with 0", "was cut after"}},
		"SIGQUIT lets it end": {"containers: [{name: nginx, stop: {signal: SIGQUIT}}]", 0, []string{"Timeline", "Drill: Passed", "200 OK and 1000000 bytes"}},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("p", tc.policy)
			e.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {postlude.dev/policy: p}}
spec:
  containers:
  - {name: nginx, image: "postlude.test/nginx:1", ports: [{name: http, containerPort: 8080}], readinessProbe: {tcpSocket: {port: http}, periodSeconds: 1}}
`)
			e.AwaitPod("web")
			plugin(e, "drill", "pod/web", "--yes", "--port", "http", "--path", "/slow").expect(tc.exit, tc.says...)
		})
	}
}

// Without process_control_timeout, php-fpm drops its requests even on the right
// signal, and the nginx before it answers 502. The probe does the same on SIGTERM.
func TestDrillFailsOnALostRequestThoughTheSignalWasRight(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", `
containers:
- {name: nginx, stop: {signal: SIGQUIT}}
- {name: php, stop: {signal: SIGTERM}}
`)
	e.Apply(`
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off; pid /tmp/nginx.pid; error_log stderr; events {}
    http { access_log off; server { listen 8080; location / { proxy_pass http://127.0.0.1:9000; } } }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop, postlude.dev/policy: p}}
    spec:
      volumes: [{name: conf, configMap: {name: nginx}}]
      containers:
      - name: nginx
        image: postlude.test/nginx:1
        volumeMounts: [{name: conf, mountPath: /etc/nginx}]
        readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
      - {name: php, image: "postlude.test/probe:1", command: [/probe, serve, ":9000"]}
`)
	e.AwaitPods("app=shop", 1)
	result := decodeOutput[drill.Result](plugin(e, "drill", "deploy/shop", "--yes", "--port", "8080", "--path", "/?delay=25s", "-o", "json").expect(1, "the drill failed"))
	if result.Request.Status != http.StatusBadGateway || len(result.Faults) != 1 {
		t.Errorf("the request %s, and the faults are %q; want a 502 and nothing else", result.Request, result.Faults)
	}
	if phase := result.Record.Status.Phase; phase != "Succeeded" {
		t.Errorf("the record is %s, so the stop was not clean by every other measure", phase)
	}
}
