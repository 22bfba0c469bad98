//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

const (
	// lingeringServer serves /etc on port 8080. Once signalled it goes on until [letGo].
	lingeringServer = `{name: app, image: "postlude.test/busybox:1", command: [sh, -c, ` +
		`"trap 'until [ -e /tmp/go ]; do sleep 0.2; done; exit 0' TERM; httpd -p 8080 -h /etc; sleep 1d & wait"]}`
	// promptServer answers on port 8080 and stops at once.
	promptServer = `{name: app, image: "postlude.test/probe:1", command: [/probe, serve]}`

	targetWeb = "target: {apiVersion: apps/v1, kind: Deployment, name: web}\n"
)

func letGo(e *harness.Env, pod *corev1.Pod) {
	_, _ = e.TryKubectl("exec", pod.Name, "--", "touch", "/tmp/go") // The command may die with its container.
}

func webManifest(container, podLabels string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, %s}}
    spec: {terminationGracePeriodSeconds: 300, containers: [%s]}
`, podLabels, container)
}

// startWeb starts the Deployment "web" with one pod.
func startWeb(e *harness.Env, container string) (*appsv1.Deployment, *corev1.Pod) {
	e.T.Helper()
	e.Apply(webManifest(container, ""))
	return awaitWeb(e)
}

// awaitWeb returns the Deployment "web" and its one pod, once that is ready.
func awaitWeb(e *harness.Env) (*appsv1.Deployment, *corev1.Pod) {
	e.T.Helper()
	pod, web := e.AwaitPods("app=web", 1)[0], &appsv1.Deployment{}
	e.Get("web", web)
	return web, pod
}

func applyTeardown(e *harness.Env, name, spec string) {
	e.T.Helper()
	e.Applyf("apiVersion: postlude.dev/v1alpha1\nkind: TeardownPolicy\nmetadata: {name: %s}\nspec:\n  %s", name, strings.ReplaceAll(spec, "\n", "\n  "))
}

func teardownInForce(e *harness.Env, name, spec string) *v1alpha1.TeardownPolicy {
	e.T.Helper()
	applyTeardown(e, name, spec)
	return e.AwaitTeardownPolicy(name)
}

// sinkHook is a hook that posts to the sink's path of the same name.
func sinkHook(name string, fields ...string) string {
	return fmt.Sprintf("{name: %s, http: {service: {name: sink, port: 80}, path: /%[1]s}, %s}", name, strings.Join(fields, ", "))
}

// shellHook is a hook that runs a script.
func shellHook(name, script string) string {
	return fmt.Sprintf("{name: %s, job: {podTemplate: {spec: {containers: [{name: hook, image: %q, command: [sh, -c, %q]}]}}}}",
		name, harness.ImageBusybox, script)
}

func expectCalls(e *harness.Env, s *harness.Sink, path string, want int) {
	e.T.Helper()
	if got := len(s.Requests(path)); got != want {
		e.T.Errorf("%s was called %d times, want %d", path, got, want)
	}
}

func awaitFinalizer(e *harness.Env, object client.Object, name string, want bool) {
	e.T.Helper()
	e.Await(fmt.Sprintf("having %s to be %t", name, want), object.GetName(), object, func() bool {
		return slices.Contains(object.GetFinalizers(), name) == want
	})
}

func awaitTerminating(e *harness.Env, pod *corev1.Pod) {
	e.T.Helper()
	e.Await("the pod to be terminating", pod.Name, pod, func() bool { return pod.DeletionTimestamp != nil })
}
