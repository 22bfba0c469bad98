//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// saveChart writes a chart of one template, and returns its directory.
func saveChart(e *harness.Env, template string) string {
	e.T.Helper()
	chart := e.T.TempDir()
	e.Must(os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	e.Must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: web, version: 1.0.0}"), 0o600))
	e.Must(os.WriteFile(filepath.Join(chart, "templates", "all.yaml"), []byte(template), 0o600))
	return chart
}

func TestInstallOverADepartingReleaseFailsAndSaysToWait(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/before", sink.Answer{Status: 500})
	deployment := webManifest(promptServer, "")
	chart := saveChart(e, deployment+`---
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
---
apiVersion: postlude.dev/v1alpha1
kind: TeardownPolicy
metadata: {name: web}
spec:
  `+targetWeb+`  keep: [{kind: ConfigMap, name: scripts}]
  before: [`+sinkHook("before", "retries: 0", "onFailure: Hold")+"]\n")
	e.Helm("install", "web", chart)
	policy, web, scripts := e.AwaitTeardownPolicy("web"), &appsv1.Deployment{}, &corev1.ConfigMap{}
	e.Get("web", web)
	e.Get("scripts", scripts)
	e.Helm("uninstall", "web")
	e.AwaitPhase(web, v1alpha1.PhaseHeld)

	_, err := e.TryRun("helm", "install", "web", chart, "--namespace", e.Namespace)
	const wait = "kubectl wait --for=delete "
	expectRefusal(e, "helm install", err, "until its teardown has finished",
		wait+"deployments.apps/web", wait+"configmaps/scripts", wait+"teardownpolicies.postlude.dev/web")
	for _, serverSide := range []string{"--server-side=true", "--server-side=false"} {
		_, err := e.TryKubectl("apply", serverSide, "--filename", saveManifest(e, deployment))
		expectRefusal(e, "kubectl apply "+serverSide, err, wait+"deployments.apps/web")
	}

	// What a person or a controller does to a held teardown still works.
	e.Kubectl("scale", "deployment/web", "--replicas=0")
	e.Kubectl("annotate", "deployment/web", v1alpha1.AnnotationMessage+"=farewell", "--warnings-as-errors")
	_, err = e.TryKubectl("patch", "configmap/scripts", "--patch", `{"data": {"run": "mended"}}`, "--warnings-as-errors")
	expectRefusal(e, "the warning", err, wait+"configmaps/scripts")
	if e.Get("scripts", scripts); scripts.Data["run"] != "mended" {
		t.Error("a kept ConfigMap could not be corrected")
	}
	s.Script("/before", sink.Answer{})
	e.Kubectl("annotate", "deployment/web", v1alpha1.AnnotationRetry+"=1", "--warnings-as-errors")

	_, advice, _ := strings.Cut(err.Error(), wait)
	advice, _, _ = strings.Cut(advice, "\n")
	e.Run("sh", "-c", wait+advice)
	e.AwaitGone(web)
	e.AwaitGone(policy)
	e.Helm("upgrade", "--install", "web", chart)
	if again, _ := awaitWeb(e); again.UID == web.UID || again.DeletionTimestamp != nil {
		t.Error("the second install did not create the Deployment anew")
	}
}

func TestApplyOverAHeldPodFailsAndSaysToWait(t *testing.T) {
	e := harness.New(t)
	held := failingHold(e, e.Sink())
	manifest := saveManifest(e, "apiVersion: v1\nkind: Pod\nmetadata: {name: "+held.Name+"}")
	_, err := e.TryKubectl("apply", "--server-side", "--filename", manifest)
	expectRefusal(e, "kubectl apply", err, "until its cleanup has run", "kubectl wait --for=delete pods/"+held.Name)
	e.Patch(held, "metadata: {finalizers: null}")
	e.AwaitGone(held)
}
