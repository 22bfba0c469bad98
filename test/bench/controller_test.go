//go:build bench

package bench

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// controller is the running Postlude, as its metrics show it.
type controller struct {
	e        *harness.Env
	leader   string
	replicas []string
}

// restartController gives an experiment processes whose memory and counters owe nothing to an earlier one.
func restartController(e *harness.Env) controller {
	e.StopController()
	e.StartController()
	dropPolicies(e.In(harness.SystemNamespace)) // The harness's canary would linger, and be written to.

	var lease coordinationv1.Lease
	e.In(harness.SystemNamespace).Get("postlude", &lease)
	c := controller{e: e}
	c.leader, _, _ = strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	for _, pod := range e.ControllerPods() {
		c.replicas = append(c.replicas, pod.Name)
	}
	return c
}

// dropPolicies lets a namespace's deleted policies go without their linger.
func dropPolicies(e *harness.Env) {
	var policies v1alpha1.TerminationPolicyList
	e.Must(e.Client.List(e.Ctx, &policies, client.InNamespace(e.Namespace)))
	for _, policy := range policies.Items {
		if policy.DeletionTimestamp != nil {
			e.Must(client.IgnoreNotFound(e.Client.Patch(e.Ctx, &policy, harness.NoFinalizers)))
		}
	}
}

func (c controller) get(pod, port, path string, query map[string]string) ([]byte, error) {
	return c.e.Clientset.CoreV1().Pods(harness.SystemNamespace).ProxyGet("http", pod, port, path, query).DoRaw(c.e.Ctx)
}

// metric reads one series, written as the metrics page writes it.
func (c controller) metric(pod, series string) float64 {
	c.e.T.Helper()
	page, err := c.get(pod, "8080", "metrics", nil)
	c.e.Must(err)
	return c.series(pod, page, series)
}

func (c controller) series(source string, page []byte, series string) float64 {
	c.e.T.Helper()
	for line := range strings.Lines(string(page)) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			c.e.Must(err)
			return value
		}
	}
	c.e.T.Fatalf("%s does not export %s", source, series)
	return 0
}

// memory is the leader's resident memory in bytes.
func (c controller) memory() float64 { return c.metric(c.leader, "process_resident_memory_bytes") }

// cpu is the processor time of all replicas so far, in seconds.
func (c controller) cpu() (total float64) {
	for _, pod := range c.replicas {
		total += c.metric(pod, "process_cpu_seconds_total")
	}
	return total
}

// apiServerCPU is the API server's processor time so far, in seconds.
func (c controller) apiServerCPU() float64 {
	page, err := c.e.Clientset.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(c.e.Ctx)
	c.e.Must(err)
	return c.series("the API server", page, "process_cpu_seconds_total")
}

// profile saves one of the leader's profiles if POSTLUDE_PROFILES names a directory. Any goroutine may call it.
func (c controller) profile(file, kind string, query map[string]string) {
	dir := os.Getenv("POSTLUDE_PROFILES")
	if dir == "" {
		return
	}
	data, err := c.get(c.leader, "6060", "debug/pprof/"+kind, query)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, file+".pprof"), data, 0o600)
	}
	if err != nil {
		c.e.T.Errorf("saving a profile, which needs --pprof-address=:6060 and an existing directory: %v", err)
	}
}
