//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// twoDeferred adds to a file and fails, and then prints the file and the notice.
var twoDeferred = fmt.Sprintf(`
deferContainers:
- name: first
  timeout: 20s
  container:
    image: %[1]s
    command: [sh, -c, 'sleep 1; echo first $KUBE_DELETE_REASON >>/shared/log; exit 3']
    volumeMounts: [{name: shared, mountPath: /shared}]
- name: second
  timeout: 20s
  container:
    image: %[1]s
    command: [sh, -c, 'cat /shared/log; grep -o "\"containers\":.*" $KUBE_DELETE_FILE; true']
    volumeMounts: [{name: shared, mountPath: /shared}]
`, harness.ImageBusybox)

// sharingSpec is the fields of a pod's spec, in flow style, for an application that has the shared volume.
func sharingSpec(grace int, script string) string {
	return fmt.Sprintf(`terminationGracePeriodSeconds: %d, volumes: [{name: shared, emptyDir: {}}], `+
		`containers: [{name: app, image: %q, command: [sh, -c, %q], volumeMounts: [{name: shared, mountPath: /shared}]}]`,
		grace, harness.ImageBusybox, script)
}

func startSharingPod(e *harness.Env, grace int, trap string) *corev1.Pod {
	e.T.Helper()
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {postlude.dev/policy: p}}
spec: {%s}
`, sharingSpec(grace, "trap '"+trap+"' TERM; echo ready; while true; do sleep 1d & wait; done"))
	pod := e.AwaitPod("app")
	awaitLogged(e, pod, "app", "ready")
	return pod
}

func expectBothDeferred(e *harness.Env, pod *corev1.Pod, reason string) (output string) {
	e.T.Helper()
	record := e.AwaitRecord(pod)
	if first := e.ExpectAction(record, "first", v1alpha1.ResultFailed); first.ExitCode == nil || *first.ExitCode != 3 {
		e.T.Errorf("the first deferred container is recorded as %+v, want exit code 3", first)
	}
	output = e.ExpectAction(record, "second", v1alpha1.ResultSucceeded).Output
	expectText(e, "what the second deferred container saw", output, "last\nfirst "+reason+"\n")
	return output
}

func TestDeferredContainersSeeTheLastWriteInOrder(t *testing.T) {
	t.Parallel()
	for reason, stop := range map[string]func(*harness.Env, *corev1.Pod){
		"Deletion": func(e *harness.Env, pod *corev1.Pod) { e.Delete(pod) },
		"Eviction": (*harness.Env).Evict,
	} {
		t.Run(reason, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("p", twoDeferred)
			pod := startSharingPod(e, 300, "sleep 2; echo last >>/shared/log; exit 0")
			stop(e, pod)
			expectBothDeferred(e, pod, reason)
		})
	}
}

// awaitJobEnd returns the Job's only pod, and whether the Job succeeded.
func awaitJobEnd(e *harness.Env, name string) (*corev1.Pod, bool) {
	e.T.Helper()
	job, succeeded := &batchv1.Job{}, false
	e.Await("the Job to end", name, job, func() bool {
		for _, c := range job.Status.Conditions {
			if succeeded = c.Type == batchv1.JobComplete; succeeded || c.Type == batchv1.JobFailed {
				return true
			}
		}
		return false
	})
	return e.Pods(batchv1.JobNameLabel + "=" + name)[0], succeeded
}

func TestDeferredContainersRunWhenAJobEndsAndNeverFailIt(t *testing.T) {
	t.Parallel()
	for reason, code := range map[string]int{"Completion": 0, "Failure": 7} {
		t.Run(reason, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("p", twoDeferred)
			e.Applyf(`
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: NotIn, values: [0]}}]}
  template:
    metadata: {labels: {postlude.dev/policy: p}}
    spec: {restartPolicy: Never, %s}
`, sharingSpec(300, fmt.Sprintf("echo last >>/shared/log; exit %d", code)))
			pod, succeeded := awaitJobEnd(e, "job")
			if succeeded != (code == 0) {
				t.Errorf("the Job succeeded: %t", succeeded)
			}
			expectText(e, "the notice", expectBothDeferred(e, pod, reason), fmt.Sprintf(`{"name":"app","exitCode":%d}`, code))
			expectText(e, "the container's log", e.Logs(pod.Name, "second"), "last\n")
		})
	}
}

func TestDeferredContainersDoNotRunBesideALivingApplication(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", twoDeferred+"containers: [{name: app, stop: {}}]")
	pod := startSharingPod(e, 8, "true")
	e.Delete(pod)
	record := e.AwaitRecord(pod)
	for _, name := range []string{"first", "second"} {
		expectText(e, "the message", e.ExpectAction(record, name, v1alpha1.ResultSkipped).Message, "had not exited")
	}
}

func TestDeferredContainersGetTheirTimeFromTheSupervisor(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", twoDeferred+"containers: [{name: app, stop: {mode: Supervisor}}]")
	pod := startSharingPod(e, 48, "echo last >>/shared/log")
	e.Delete(pod)
	expectBothDeferred(e, pod, "Deletion")
	if app := containerResult(e, e.AwaitRecord(pod), "app"); !app.Killed || app.Diagnosis == "" {
		t.Errorf("the application is recorded as %+v, want it killed and diagnosed", app)
	}
}

func TestDeferredExamplePushesAnImageOnlyOnSuccess(t *testing.T) {
	t.Parallel()
	for name, ending := range map[string]string{"success": "", "failure": " && false"} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: registry}
spec: {selector: {app: registry}, ports: [{port: 5000}]}
---
apiVersion: v1
kind: Pod
metadata: {name: registry, labels: {app: registry}}
spec:
  containers:
  - name: registry
    image: %s
    command: [/crane, registry, serve, --address, ":5000"]
    readinessProbe: {httpGet: {port: 5000, path: /v2/}, periodSeconds: 1}
`, harness.ImageCrane)
			e.AwaitPod("registry")
			e.ApplyFile("examples/build-and-push.yaml", "busybox:1.37", harness.ImageBusybox, "index.html", "index.html"+ending,
				"gcr.io/go-containerregistry/crane:latest", harness.ImageCrane, "/ko-app/crane", "/crane")
			pod, succeeded := awaitJobEnd(e, "build")
			record := e.AwaitRecord(pod)

			if !succeeded {
				e.ExpectAction(record, "push", v1alpha1.ResultSkipped)
			} else {
				e.ExpectAction(record, "push", v1alpha1.ResultSucceeded)
				files := e.Exec("registry", "/crane", "export", "localhost:5000/site:latest", "-")
				expectText(e, "the image", strings.ReplaceAll(files, "\x00", ""), "hello\n")
			}
			pushed := strings.Contains(e.Exec("registry", "/crane", "catalog", "localhost:5000"), "site")
			if want := ending == ""; succeeded != want || pushed != want {
				t.Errorf("the Job succeeded: %t; an image was pushed: %t", succeeded, pushed)
			}
		})
	}
}

func TestDeferredAndSupervisedContainersStopOnTheImagesSignal(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", `
containers: [{name: app, stop: {mode: Supervisor}}]
deferContainers: [{name: after, container: {image: "`+harness.ImageStopSignal+`", command: [echo, ran]}}]`)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {postlude.dev/policy: p}}
spec:
  terminationGracePeriodSeconds: 300
  containers: [{name: app, image: %q, command: [sh, -c, "trap 'exit 0' USR1; echo ready; sleep 1d & wait"]}]
`, harness.ImageStopSignal)
	pod := e.AwaitPod("app")
	awaitLogged(e, pod, "app", "ready")
	e.Delete(pod)
	record := expectCleanStop(e, pod)
	expectText(e, "the stop's message", e.ExpectAction(record, "stop", v1alpha1.ResultSucceeded).Message, "sent SIGUSR1 to sh")
	expectText(e, "the deferred output", e.ExpectAction(record, "after", v1alpha1.ResultSucceeded).Output, "ran")
}

// After a stop in Hook mode, containerd now and then fails the kubelet's own, and the kubelet then signals no sidecar in time.
func TestDeferredContainerRunsAfterEveryStopInHookMode(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", fmt.Sprintf(`
containers: [{name: app, stop: {signal: SIGUSR1}}]
deferContainers: [{name: last, timeout: 5s, container: {image: %q, command: ["true"]}}]`, harness.ImageBusybox))
	e.Applyf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: 6
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app, postlude.dev/policy: p}}
    spec: {%s}
`, sharingSpec(30, "trap exit USR1; echo ready; while true; do sleep 1d & wait; done"))
	pods := e.AwaitPods("app=app", 6)
	for _, pod := range pods {
		awaitLogged(e, pod, "app", "ready")
	}
	e.Kubectl("delete", "deployment", "app")
	for _, pod := range pods {
		e.ExpectAction(e.AwaitRecord(pod), "last", v1alpha1.ResultSucceeded)
	}
}
