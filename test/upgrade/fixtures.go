package upgrade

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// refuse is the sink's answer for a path that is not to succeed yet.
var refuse = sink.Answer{Status: 503}

// unscheduledPod returns a pod under the policy "p" that no scheduler looks at. It has not been created.
func unscheduledPod(e *harness.Env, name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name, Labels: map[string]string{v1alpha1.LabelPolicy: "p"}},
		Spec:       corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{Name: "app", Image: harness.ImageProbe}}},
	}
}

// deletedPod creates and deletes an unscheduled pod, whose cleanup then begins.
func deletedPod(e *harness.Env, name string) *corev1.Pod {
	e.T.Helper()
	pod := unscheduledPod(e, name)
	e.Must(e.Client.Create(e.Ctx, pod))
	e.Delete(pod)
	return pod
}

// startPod starts the pod "app" under the policy "p", with a grace period that outlasts any upgrade.
func startPod(e *harness.Env, container string) *corev1.Pod {
	e.T.Helper()
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {app: app, postlude.dev/policy: p}}
spec: {terminationGracePeriodSeconds: 900, containers: [%s]}`, container)
	return e.AwaitPod("app")
}

// shell is a container that runs a script.
func shell(name, script string) string {
	return fmt.Sprintf("{name: %s, image: %q, command: [sh, -c, %q]}", name, harness.ImageBusybox, script)
}

// idleUntil is a script that exits on one signal only.
func idleUntil(signal string) string { return "trap 'exit 0' " + signal + "; sleep 1d & wait" }

// visit is a script that calls a path of the sink once, and ends when the sink stops refusing PATH/gate.
func visit(path string) string {
	return fmt.Sprintf("wget -qO- http://sink%s && until wget -qO- http://sink%[1]s/gate; do sleep 1; done", path)
}

// call is a hook that posts to the sink's path of the same name.
func call(name string, fields ...string) string {
	return fmt.Sprintf("{name: %s, http: {service: {name: sink, port: 80}, path: /%[1]s}, %s}", name, strings.Join(fields, ", "))
}

// retry does what `kubectl postlude retry` does.
func retry(e *harness.Env, subject client.Object) {
	e.T.Helper()
	e.Patch(subject, "metadata: {annotations: {"+v1alpha1.AnnotationRetry+": again}}")
}

// expectEnd waits until the subject has gone, and returns its record.
func expectEnd(e *harness.Env, subject client.Object, phase v1alpha1.Phase, reason string) *v1alpha1.Termination {
	e.T.Helper()
	e.AwaitGone(subject)
	record := e.AwaitRecord(subject)
	if status := record.Status; status.Phase != phase || status.Notice.Reason != reason {
		e.T.Errorf("the record of %s is %s for %s, want %s for %s", subject.GetName(), status.Phase, status.Notice.Reason, phase, reason)
	}
	return record
}

// expectCalls checks how often each of the sink's paths has been called.
func expectCalls(e *harness.Env, s *harness.Sink, want map[string]int) {
	e.T.Helper()
	for path, count := range want {
		if got := len(s.Requests(path)); got != count {
			e.T.Errorf("%s was called %d times, want %d", path, got, count)
		}
	}
}
