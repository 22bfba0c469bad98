//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// netPlugin is the network plugin example under a name of its own. On each node
// it keeps a diary, in which a pod says that it has stopped and the hook that it has run.
type netPlugin struct {
	e     *harness.Env
	name  string
	nodes []string
	// objects are the ServiceAccount, the ConfigMap, the DaemonSet and the policy.
	objects []string
}

func newNetPlugin(e *harness.Env, nodes []string, oldNew ...string) *netPlugin {
	e.T.Helper()
	p := &netPlugin{e: e, name: "net" + rand.String(6), nodes: nodes}
	manifest := e.ReadFile("examples/network-plugin.yaml", append(oldNew,
		"image: busybox", "image: "+harness.ImageBusybox,
		"nodeSelector: {kubernetes.io/os: linux}", "tolerations: [{operator: Exists}]\n      "+affinityFor(nodes),
		"trap 'exit 0' TERM", "trap 'sleep 2; echo stopped >>/host/diary; exit 0' TERM",
		"    rm -f ", "    echo uninstalled >>/host/diary\n    rm -f ",
	)...)
	p.objects = strings.Split(strings.ReplaceAll(manifest, "demonet", p.name), "---\n")
	return p
}

func affinityFor(nodes []string) string {
	return fmt.Sprintf("affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "+
		"[{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}", strings.Join(nodes, ", "))
}

func (p *netPlugin) manifest() string { return strings.Join(p.objects, "---\n") }

// install applies the plugin and returns its DaemonSet once it is in place.
func (p *netPlugin) install() *appsv1.DaemonSet {
	p.e.T.Helper()
	p.e.Apply(p.manifest())
	return p.await(p.e)
}

func (p *netPlugin) await(policyHome *harness.Env) *appsv1.DaemonSet {
	p.e.T.Helper()
	p.e.AwaitPods("app="+p.name, len(p.nodes))
	policyHome.AwaitTeardownPolicy(p.name)
	set := &appsv1.DaemonSet{}
	p.e.Await("the finalizer", p.name, set, func() bool { return slices.Contains(set.Finalizers, v1alpha1.FinalizerTeardown) })
	p.expectInstalled("after the install", p.nodes...)
	return set
}

// traces returns the words "file" and "device" for those that are on the node, and then the diary.
func (p *netPlugin) traces(node string) []string {
	p.e.T.Helper()
	return strings.Fields(p.e.On(node, "sh", "-c", `
[ ! -e "/var/lib/$0/$0.conf" ] || echo file
! ip link show "${0}0" >/dev/null 2>&1 || echo device
cat "/var/lib/$0/diary" 2>/dev/null || true`, p.name))
}

func (p *netPlugin) expectInstalled(when string, nodes ...string) {
	p.e.T.Helper()
	for _, node := range nodes {
		traces := p.traces(node)
		if !slices.Contains(traces, "file") || !slices.Contains(traces, "device") || slices.Contains(traces, "uninstalled") {
			p.e.T.Fatalf("%s, %s has %v; want the file, the device and no uninstall", when, node, traces)
		}
	}
}

// expectUninstalled does not wait: the hook has run once, after the node's last pod stopped, and left nothing.
func (p *netPlugin) expectUninstalled(nodes ...string) {
	p.e.T.Helper()
	for _, node := range nodes {
		traces := p.traces(node)
		if got := slices.Compact(slices.Clone(traces)); !slices.Equal(got, []string{"stopped", "uninstalled"}) || traces[len(traces)-2] != "stopped" {
			p.e.T.Errorf("%s has %v; want its pods stopped, then one uninstall, and no file or device", node, traces)
		}
	}
}

func actionOnNode(e *harness.Env, record *v1alpha1.Termination, node string) v1alpha1.Action {
	e.T.Helper()
	i := slices.IndexFunc(record.Status.Actions, func(a v1alpha1.Action) bool { return a.NodeName == node })
	if i < 0 {
		e.T.Fatalf("the record has no action on %s", node)
	}
	return record.Status.Actions[i]
}

// manifestFile writes a manifest where kubectl can read it.
func manifestFile(e *harness.Env, manifest string) string {
	e.T.Helper()
	path := filepath.Join(e.T.TempDir(), "manifest.yaml")
	e.Must(os.WriteFile(path, []byte(manifest), 0o600))
	return path
}

// installAsChart installs a manifest as the Helm release "app".
func installAsChart(e *harness.Env, manifest string) {
	e.T.Helper()
	chart := e.T.TempDir()
	e.Must(os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	e.Must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 1.0.0}"), 0o600))
	e.Must(os.WriteFile(filepath.Join(chart, "templates", "all.yaml"), []byte(manifest), 0o600))
	e.Helm("install", "app", chart)
}
