//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func renderChart(e *harness.Env, flags ...string) string {
	e.T.Helper()
	return e.Helm(append([]string{"template", releaseName, chartPath}, flags...)...)
}

func saveManifest(e *harness.Env, manifest string) string {
	e.T.Helper()
	path := filepath.Join(e.T.TempDir(), "manifest.yaml")
	e.Must(os.WriteFile(path, []byte(manifest), 0o600))
	return path
}

func TestChartRendersTheSameAndShowsNoDrift(t *testing.T) {
	e := harness.New(t)
	system := e.In(harness.SystemNamespace)
	values := saveManifest(e, system.Helm("get", "values", releaseName, "--output", "yaml"))
	rendered := renderChart(system, "--values", values, "--no-hooks")
	if again := renderChart(system, "--values", values, "--no-hooks"); again != rendered {
		t.Error("the chart rendered differently the second time")
	}
	// The controller may write its own entries between the two reads of a diff. Drift would not go away.
	awaitNoDiff := func(args ...string) {
		e.Eventually("an empty diff", func() error {
			if diff, err := system.TryKubectl(append([]string{"diff", "--filename"}, args...)...); err != nil {
				return fmt.Errorf("%w%s", err, diff)
			}
			return nil
		})
	}
	// As a GitOps tool compares it, by either way of applying.
	manifest := saveManifest(e, rendered)
	awaitNoDiff(manifest, "--server-side", "--force-conflicts")
	awaitNoDiff(manifest)
	// The controller owns none of the fields that the chart sets, so an apply needs no force.
	webhooks := saveManifest(e, renderChart(system, "--values", values, "--show-only", "templates/webhooks.yaml"))
	awaitNoDiff(webhooks, "--server-side")
}

func TestChartRunsTwoReplicasUnderABudget(t *testing.T) {
	e := harness.New(t)
	budget := &policyv1.PodDisruptionBudget{}
	e.In(harness.SystemNamespace).Await("the budget to allow one of two", "postlude", budget, func() bool {
		return budget.Status.CurrentHealthy == 2 && budget.Status.DisruptionsAllowed == 1
	})
	if leaders := scrapeController(e).sum("leader_election_master_status"); leaders != 1 {
		t.Errorf("%v replicas lead", leaders)
	}
}

func TestControllerLogsJSON(t *testing.T) {
	e := harness.New(t)
	for _, pod := range e.ControllerPods() {
		for line := range strings.SplitSeq(strings.TrimSpace(e.In(pod.Namespace).Logs(pod.Name, "")), "\n") {
			var entry struct{ Level, Msg string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Level == "" || entry.Msg == "" {
				t.Fatalf("%s logged %q", pod.Name, line)
			}
		}
	}
}

func TestChartsOwnPodsPassRestricted(t *testing.T) {
	e := harness.New(t)
	enforceRestricted(e)
	checked := 0
	for document := range strings.SplitSeq(renderChart(e), "\n---\n") {
		if !strings.Contains(document, "\nkind: Deployment\n") && !strings.Contains(document, "\nkind: Job\n") {
			continue
		}
		var workload appsv1.Deployment // A Job has its template in the same place.
		e.Must(yaml.Unmarshal([]byte(document), &workload))
		pod := plainPod(e)
		pod.Spec = workload.Spec.Template.Spec
		pod.Spec.ServiceAccountName = ""
		if err := e.Client.Create(e.Ctx, pod, client.DryRunAll); err != nil {
			t.Errorf("the pod of %s: %v", workload.Name, err)
		}
		checked++
	}
	if checked != 2 {
		t.Errorf("found %d workloads, want the controller and the uninstall Job", checked)
	}
}

func TestChartTakesItsOptionsAndRefusesOthers(t *testing.T) {
	e := harness.New(t)
	digest := "sha256:" + strings.Repeat("a", 64)
	deployment := renderChart(e, "--show-only", "templates/deployment.yaml", "--set", "image.digest="+digest,
		"--set", "imagePullSecrets[0].name=ours", "--set", "agent.imagePullSecrets[0].name=theirs", "--set", "agent.delivery=InitContainer")
	for _, want := range []string{`image: "postlude.local/postlude@` + digest, "--agent-image=postlude.local/postlude@" + digest,
		`imagePullSecrets: [{"name":"ours"}]`, "--pull-secrets=ours", "--agent-pull-secrets=theirs", "--agent-delivery=InitContainer"} {
		if !strings.Contains(deployment, want) {
			t.Errorf("the Deployment lacks %s", want)
		}
	}
	e.Apply(renderChart(e, "--show-only", "templates/networkpolicy.yaml", "--set", "networkPolicy.enabled=true",
		"--set", "networkPolicy.webhookFrom[0].ipBlock.cidr=192.0.2.0/24"))

	for value, field := range map[string]string{"replica=3": "replica", "agent.delivery=Copy": "delivery", "image.digest=latest": "digest", "extraKinds[0].kind=Rollout": "resource"} {
		_, err := e.TryRun("helm", "template", releaseName, chartPath, "--set", value)
		expectRefusal(e, value, err, "schema", field)
	}
}

func TestAgentsVolumesDoNotStopTheAutoscaler(t *testing.T) {
	e := witnessTest(t)
	e.Apply(witnesses{kind: "Pod", pod: "nodeName: no-such-node, " + e.CopyAgent()}.manifest())
	pod := e.Pod("app")
	safe := pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
	var onDisk []string
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil && volume.EmptyDir.Medium != corev1.StorageMediumMemory {
			onDisk = append(onDisk, volume.Name)
		}
	}
	if len(onDisk) == 0 || safe != strings.Join(onDisk, ",") {
		t.Errorf("the volumes %v are on disk, and %q are safe to evict", onDisk, safe)
	}
}

var (
	// Every metric's name has an underscore, and every query gives it a selector, if only an empty one.
	seriesSelector = regexp.MustCompile(`([a-z]+_[a-z_]+)\{([^}]*)\}`)
	labelMatcher   = regexp.MustCompile(`([a-z_]+)(=~|!=|=)"([^"]*)"`)
)

// monitoringQueries returns the PromQL of the alerts, as the chart renders them, and of the dashboard.
func monitoringQueries(e *harness.Env) []string {
	type query struct{ Expr string }
	var rule struct {
		Spec struct{ Groups []struct{ Rules []query } }
	}
	e.Must(yaml.Unmarshal([]byte(renderChart(e, "--set", "monitoring.enabled=true", "--show-only", "templates/prometheusrule.yaml")), &rule))
	var dashboard struct{ Panels []struct{ Targets []query } }
	e.Must(yaml.Unmarshal([]byte(e.ReadFile(chartPath+"/monitoring/dashboard.json")), &dashboard))
	if len(rule.Spec.Groups) != 1 || len(dashboard.Panels) == 0 {
		e.T.Fatalf("found %d groups of rules and %d panels", len(rule.Spec.Groups), len(dashboard.Panels))
	}
	var queries []string
	for _, alert := range rule.Spec.Groups[0].Rules {
		queries = append(queries, alert.Expr)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestMonitoringNamesOnlyWhatIsExported(t *testing.T) {
	e := witnessTest(t)
	held := failingHold(e, e.Sink())
	pod := witnesses{kind: "Pod"}.start(e)[0]
	e.Delete(pod)
	e.AwaitRecord(pod)
	awaitMetric(e, 1, "postlude_terminations_total", "reason=Deletion", "phase=Succeeded")
	awaitMetric(e, 1, "postlude_terminations_in_progress", "phase="+string(v1alpha1.PhaseHeld))
	awaitMetric(e, 1, "postlude_actions_total", "stage=Cleanup", "result=Failed")
	e.Patch(held, "metadata: {finalizers: null}")

	all := scrapeController(e)
	for _, query := range monitoringQueries(e) {
		selectors := seriesSelector.FindAllStringSubmatch(query, -1)
		if rest := seriesSelector.ReplaceAllString(query, ""); len(selectors) == 0 || strings.Contains(rest, "postlude_") {
			t.Errorf("a metric has no selector in %s", query)
		}
		for _, selector := range selectors {
			if labels := labelsNeeded(selector[2]); len(all.matching(selector[1], labels...)) == 0 {
				t.Errorf("no replica exports %s with %v", selector[1], labels)
			}
		}
	}
	manual := e.ReadFile("docs/operating.md")
	for name := range all {
		if name = strings.TrimSuffix(name, "_bucket"); strings.HasPrefix(name, "postlude_") && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/operating.md does not list %s", name)
		}
	}
}

func labelsNeeded(selector string) (labels []string) {
	for _, matcher := range labelMatcher.FindAllStringSubmatch(selector, -1) {
		switch name, operator, value := matcher[1], matcher[2], matcher[3]; {
		case name == "job": // Prometheus adds it.
		case operator == "=":
			labels = append(labels, fmt.Sprint(name, "=", value))
		default:
			labels = append(labels, name)
		}
	}
	return labels
}
