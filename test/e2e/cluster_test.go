//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// The other tests lean on these parts of the test cluster, so a fault here explains theirs.

func TestClusterServesFromEveryImage(t *testing.T) {
	e := harness.New(t)
	images := map[string]string{"nginx": harness.ImageNginx, "haproxy": harness.ImageHAProxy, "gunicorn": harness.ImageGunicorn}
	for name, image := range images {
		e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  containers:
  - {name: server, image: %q, readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}}
`, name, image)
	}
	for name := range images {
		e.AwaitPod(name)
	}
}

func TestClusterSpareNodeReachesTheSink(t *testing.T) {
	e := harness.New(t)
	receiver := e.Sink()
	receiver.Script("/hello", sink.Answer{Status: http.StatusOK, Body: "hello, node"})
	node := e.SpareNode()
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeName: %s
  containers: [{name: client, image: %q, command: [/probe, serve, "[::1]:8080"]}]
`, node, harness.ImageProbe)
	e.AwaitPod("client")
	e.RestartKubelet(node)

	e.Eventually("an answer from the sink", func() error {
		answer, err := e.TryKubectl("exec", "client", "--", "/probe", "get", receiver.URL("/hello"))
		if err == nil && !strings.Contains(answer, "hello, node") {
			return fmt.Errorf("it said %q", answer)
		}
		return err
	})
	receiver.Await("/hello", 1)
	e.Exec("client", "/probe", "get", "http://[::1]:8080")

	e.DeleteNode(node)
	e.PowerOn(node)
}
