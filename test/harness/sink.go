package harness

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"postlude.dev/postlude/test/sink"
)

// Sink is a pod and a Service, both named "sink", that record the requests which reach port 80.
type Sink struct{ env *Env }

// Sink starts a sink in the test's namespace. It keeps to [SafeNode] where there is one.
func (e *Env) Sink() *Sink {
	e.T.Helper()
	e.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: sink}
spec:
  selector: {app: sink}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Pod
metadata: {name: sink, labels: {app: sink}}
spec:
  automountServiceAccountToken: false
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}}
  containers:
  - name: sink
    image: %s
    command: [/probe, sink]
    ports: [{name: http, containerPort: 8080}]
    resources: {requests: {cpu: 1m, memory: 8Mi}, limits: {cpu: "1", memory: 128Mi}}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65534
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
`, SafeNode, ImageProbe)
	e.AwaitPod("sink")
	s := &Sink{env: e}
	e.Eventually("the sink to answer through its Service", func() error { return s.request("GET", sink.HealthPath).Do(e.Ctx).Error() })
	return s
}

// URL is where a pod of any namespace reaches a path of the sink.
func (s *Sink) URL(path string) string {
	return fmt.Sprintf("http://sink.%s.svc.cluster.local%s", s.env.Namespace, path)
}

func (s *Sink) request(method, path string) *rest.Request {
	return s.env.Clientset.CoreV1().RESTClient().Verb(method).
		Namespace(s.env.Namespace).Resource("services").Name("sink:http").SubResource("proxy").Suffix(path)
}

// Script sets the answers to the next requests for a path. The last one repeats.
func (s *Sink) Script(path string, answers ...sink.Answer) {
	s.env.T.Helper()
	body, err := json.Marshal(sink.Script{Path: path, Answers: answers})
	s.env.Must(err)
	s.env.Must(s.request("POST", sink.ScriptPath).Body(body).Do(s.env.Ctx).Error())
}

// Requests returns the requests for a path so far, oldest first. The empty path gives all.
func (s *Sink) Requests(path string) []sink.Request {
	s.env.T.Helper()
	return s.Await(path, 0)
}

// Await waits until there have been at least count requests for a path, and returns them all.
func (s *Sink) Await(path string, count int) []sink.Request {
	s.env.T.Helper()
	var requests []sink.Request
	s.env.Eventually(fmt.Sprintf("%d requests for %q at the sink", count, path), func() error {
		body, err := s.request("GET", sink.RequestsPath).DoRaw(s.env.Ctx)
		if err != nil {
			return err
		}
		requests = nil
		if err := json.Unmarshal(body, &requests); err != nil {
			return err
		}
		requests = slices.DeleteFunc(requests, func(r sink.Request) bool { return path != "" && r.Path != path })
		if len(requests) < count {
			return fmt.Errorf("there are %d", len(requests))
		}
		return nil
	})
	return requests
}
