//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// A witness is a pod whose step prints its notice, which the record then holds.

const witnessPolicy = `
containers:
- name: app
  steps: [{name: tell, exec: {command: [/probe, notice]}}]
`

// witnessTest runs the test in parallel, with the policy "witness" in force.
func witnessTest(t *testing.T) *harness.Env {
	t.Helper()
	e := harness.New(t)
	e.Policy("witness", witnessPolicy)
	return e
}

// witnesses describes a workload of witness pods. Its fields with YAML hold entries of a flow mapping.
type witnesses struct {
	kind string
	// name is also the label "app". It defaults to "app".
	name                         string
	replicas                     int
	metadata, spec, pod, program string
}

func (w witnesses) named() string {
	if w.name == "" {
		return "app"
	}
	return w.name
}

func entries(fields ...string) string {
	joined := ""
	for _, field := range fields {
		if field != "" {
			joined += ", " + field
		}
	}
	return joined
}

func (w witnesses) manifest() string {
	name, replicas := w.named(), fmt.Sprint("replicas: ", max(w.replicas, 1))
	labels := fmt.Sprintf("labels: {app: %s, postlude.dev/policy: witness}", name)
	selector := fmt.Sprintf("selector: {matchLabels: {app: %s}}", name)
	pod := func(more string) string {
		return fmt.Sprintf("containers: [{name: app, image: %q%s}]%s", harness.ImageProbe, entries(w.program), entries(w.pod, more))
	}
	template := func(more string) string {
		return fmt.Sprintf("template: {metadata: {%s}, spec: {%s}}", labels, pod(more))
	}
	apiVersion, spec := "apps/v1", template("")
	switch w.kind {
	case "Pod":
		apiVersion, spec = "v1", pod("")
	case "ReplicationController":
		apiVersion, spec = "v1", spec+entries(replicas)
	case "Job":
		apiVersion, spec = "batch/v1", template("restartPolicy: Never")
	case "CronJob":
		apiVersion, spec = "batch/v1", fmt.Sprintf(`schedule: "0 0 1 1 *", jobTemplate: {spec: {%s}}`, template("restartPolicy: Never"))
	case "DaemonSet":
		spec += entries(selector)
	default:
		spec += entries(selector, replicas)
	}
	if w.kind != "Pod" {
		labels = ""
	}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s%s}\nspec: {%s%s}\n",
		apiVersion, w.kind, name, entries(labels, w.metadata), spec, entries(w.spec))
}

// start applies the workload and returns its pods, once they are ready.
func (w witnesses) start(e *harness.Env) []*corev1.Pod {
	e.T.Helper()
	if w.kind == "DaemonSet" && w.pod == "" {
		w.pod = pinnedTo("node2")
	}
	e.Apply(w.manifest())
	if w.kind == "CronJob" { // A CronJob that has missed a run makes up for it at once.
		e.Kubectl("patch", "cronjob", w.named(), "--subresource=status", "--type=merge", "-p", `{"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}}`)
	}
	return e.AwaitPods("app="+w.named(), max(w.replicas, 1))
}

// pinnedTo is the part of a pod's spec that puts it on a main or spare node, by way of the scheduler.
func pinnedTo(node string) string {
	return fmt.Sprintf("nodeSelector: {kubernetes.io/hostname: %s}, tolerations: [%s]", node, harness.TolerateSpare)
}

// testimony is what `probe notice` prints.
type testimony struct {
	Env  map[string]string
	File notice.Notice
}

func readTestimony(e *harness.Env, text string) testimony {
	e.T.Helper()
	var told testimony
	if err := json.Unmarshal([]byte(text), &told); err != nil {
		e.T.Fatalf("the hook printed %q: %v", text, err)
	}
	return told
}

func testimonyIn(e *harness.Env, record *v1alpha1.Termination) testimony {
	e.T.Helper()
	return readTestimony(e, e.ExpectAction(record, "tell", v1alpha1.ResultSucceeded).Output)
}

// verdict is a reason and an intention, as "ScaleDown/NoRestart".
type verdict string

func verdictOf[R, I ~string](reason R, intention I) verdict {
	return verdict(string(reason) + "/" + string(intention))
}

// expectTold waits for the pod's end, and checks the notice in its step's environment, in its file and in its record.
func expectTold(e *harness.Env, pod *corev1.Pod, want verdict) *v1alpha1.Termination {
	e.T.Helper()
	record := expectRecorded(e, pod, want)
	testimonyIn(e, record).expect(e, want)
	return record
}

func (told testimony) expect(e *harness.Env, want verdict) {
	e.T.Helper()
	if got := verdictOf(told.Env[notice.EnvReason], told.Env[notice.EnvIntention]); got != want {
		e.T.Errorf("the environment of %s said %s, want %s", told.File.Name, got, want)
	}
	if got := verdictOf(told.File.Reason, told.File.Intention); got != want {
		e.T.Errorf("the file of %s said %s, want %s", told.File.Name, got, want)
	}
}

// expectRecorded is for where no step can run, or the kubelet hides the reason from it.
func expectRecorded(e *harness.Env, pod *corev1.Pod, want verdict) *v1alpha1.Termination {
	e.T.Helper()
	record := e.AwaitRecord(pod)
	if got := verdictOf(record.Status.Notice.Reason, record.Status.Notice.Intention); got != want {
		e.T.Errorf("the record of %s says %s (%s), want %s", pod.Name, got, record.Status.Evidence, want)
	}
	if record.Status.Evidence == "" {
		e.T.Errorf("the record of %s gives no evidence", pod.Name)
	}
	return record
}

// firstToGo waits until one of the pods is terminating or gone.
func firstToGo(e *harness.Env, pods []*corev1.Pod) *corev1.Pod {
	e.T.Helper()
	var going *corev1.Pod
	e.Eventually("a pod to go", func() error {
		for _, going = range pods {
			if len(e.Records(going)) > 0 {
				return nil
			}
		}
		return fmt.Errorf("all %d are still there", len(pods))
	})
	return going
}
