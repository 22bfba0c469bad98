package harness

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
)

const (
	dumpedLines   = 40
	dumpedRecords = 6
)

// Dump logs, once, what helps to explain a failure: the namespace's objects, events and records, and what the
// controller has said about it. A test that fails does this by itself.
func (e *Env) Dump() {
	e.T.Helper()
	e.dumped.Do(func() {
		e.T.Logf("namespace %s\n--- objects\n%s--- events\n%s--- records\n%s--- controller\n%s--- webhook calls that failed open, in all tests\n%s", e.Namespace,
			e.describe("get", "pods,jobs,terminationpolicies,clusterterminationpolicies,teardownpolicies", "--output", "wide"),
			e.describe("events"), e.describeRecords(), e.describeController(), e.describeFailedCalls())
	})
}

func (e *Env) describe(args ...string) string {
	output, err := e.TryKubectl(args...)
	if err != nil {
		return fmt.Sprintln(err)
	}
	return tail(output, func(line string) bool {
		return !strings.Contains(line, " Pulled ") && !strings.Contains(line, " Created ")
	})
}

func (e *Env) describeRecords() string {
	var records v1alpha1.TerminationList
	if err := e.Client.List(e.Ctx, &records); err != nil {
		return fmt.Sprintln(err)
	}
	var text strings.Builder
	shown := 0
	for _, record := range records.Items {
		if record.Namespace != e.Namespace && record.Spec.Subject.Namespace != e.Namespace {
			continue
		}
		fmt.Fprintf(&text, "%s/%s: %s, %s\n", record.Namespace, record.Name, record.Status.Phase, record.Status.Notice.Reason)
		if shown++; shown <= dumpedRecords {
			status, _ := yaml.Marshal(record.Status) // It was decoded a moment ago.
			fmt.Fprintf(&text, "  %s\n", strings.ReplaceAll(strings.TrimSpace(string(status)), "\n", "\n  "))
		}
	}
	return text.String()
}

func (e *Env) describeController() string {
	pods, err := e.controllerPods()
	if err != nil {
		return fmt.Sprintln(err)
	}
	var text strings.Builder
	for _, pod := range pods {
		options := &corev1.PodLogOptions{SinceTime: ptr.To(metav1.NewTime(e.began))}
		logs, err := e.Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(e.Ctx)
		if err != nil {
			fmt.Fprintln(&text, err)
		}
		text.WriteString(tail(string(logs), func(line string) bool {
			return strings.Contains(line, e.Namespace) || strings.Contains(line, "panic")
		}))
	}
	return text.String()
}

// describeFailedCalls shows whether the API server has admitted anything without us, which leaves no trace in our logs.
func (e *Env) describeFailedCalls() string {
	metrics, err := e.TryKubectl("get", "--raw", "/metrics")
	if err != nil {
		return fmt.Sprintln(err)
	}
	return tail(metrics, func(line string) bool { return strings.HasPrefix(line, "apiserver_admission_webhook_fail_open_count") })
}

// tail returns the last of the wanted lines.
func tail(text string, wanted func(line string) bool) string {
	var lines []string
	for line := range strings.Lines(text) {
		if wanted(line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-dumpedLines):], "")
}
