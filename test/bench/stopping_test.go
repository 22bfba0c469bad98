//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/load"
)

// rollouts is how long each took, and how the requests during all of them ended.
type rollouts struct {
	load.Counts
	times []time.Duration
}

// rollNginx rolls four pods of examples/nginx.yaml under steady load. The load ends with
// the last rollout, since it takes a sixth of the cores that the next experiment needs.
func rollNginx(e *harness.Env, startLoad func(e *harness.Env, url string) *harness.Load, oldNew ...string) rollouts {
	e.ApplyFile("examples/nginx.yaml", append(oldNew,
		"nginx:1.28", harness.ImageNginx, "containerPort: 80", "containerPort: 8080", "replicas: 2", "replicas: 4")...)
	e.AwaitPods("app=nginx", 4)
	service := &corev1.Service{}
	e.Get("nginx", service)
	clients := startLoad(e, "http://"+service.Spec.ClusterIP)
	clients.AwaitMore(200)
	lostBeforeServiceWorked := clients.Counts().Lost

	var r rollouts
	for range size(10, 1) {
		r.times = append(r.times, roll(e))
	}
	r.Counts = clients.Stop()
	r.Lost -= lostBeforeServiceWorked
	return r
}

// roll times one rollout, until the new pods are ready and the old ones gone.
func roll(e *harness.Env) time.Duration {
	old := e.AwaitPods("app=nginx", 4)
	started := time.Now()
	e.Kubectl("rollout", "restart", "deployment/nginx")
	for slices.ContainsFunc(e.Pods("app=nginx"), func(pod *corev1.Pod) bool {
		return !harness.IsReady(pod) || slices.ContainsFunc(old, func(o *corev1.Pod) bool { return o.UID == pod.UID })
	}) {
		if time.Since(started) > e.Patience {
			e.T.Fatal("the rollout does not end")
		}
		time.Sleep(100 * time.Millisecond) // The harness's waits back off, which would blur the figure.
	}
	return time.Since(started).Round(10 * time.Millisecond)
}

func (r rollouts) median() time.Duration {
	sorted := slices.Sorted(slices.Values(r.times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// withSleep makes the example's pods plain ones with `preStop: sleep 5`.
var withSleep = []string{"postlude.dev/policy", "control",
	"        readinessProbe:", "        lifecycle: {preStop: {exec: {command: [sleep, '5']}}}\n        readinessProbe:"}

func (r rollouts) losses() string {
	return fmt.Sprintf("%d of %d requests lost", r.Lost, r.Lost+r.Answered)
}

// beside returns the row, without its target, and the ratio of the times.
func (r rollouts) beside(sleep rollouts, measure string) (row, float64) {
	ratio := r.median().Seconds() / sleep.median().Seconds()
	return row{
		measure: measure,
		figure:  fmt.Sprintf("%s, %.2f times; %s", seconds(r.median()), ratio, r.losses()),
		plain:   fmt.Sprintf("%s with `sleep 5`; %s", seconds(sleep.median()), sleep.losses()),
		note:    strings.TrimSpace(fmt.Sprint(r.times, " ", r.LastError)),
	}, ratio
}

func TestRollingNginx(t *testing.T) {
	e, startLoad := harness.Exclusive(t), (*harness.Env).Load
	sleep := rollNginx(e, startLoad, withSleep...)
	byDefault := rollNginx(e.Another(), startLoad)

	t.Logf("with sleep 5: %v; %+v", sleep.times, sleep.Counts)
	r, ratio := byDefault.beside(sleep, "Rolling four nginx pods with the default `period`")
	r.target, r.holds = "at most 0.75 times, and none lost", ratio <= 0.75 && byDefault.Lost == 0
	report(t, r)
}

func TestRollingNginxUnderKeepAlive(t *testing.T) {
	e := harness.Exclusive(t)
	startLoad := func(e *harness.Env, url string) *harness.Load { return e.KeepAliveLoad(url, 3*time.Second) }
	byDefault := rollNginx(e, startLoad)
	sleep := rollNginx(e.Another(), startLoad, withSleep...)

	t.Logf("with sleep 5: %v; %+v", sleep.times, sleep.Counts)
	r, _ := byDefault.beside(sleep, "Rolling four nginx pods under keep-alive clients that reconnect every 3 s")
	r.target, r.holds = "none lost", byDefault.Lost == 0
	report(t, r)
}

func TestIdleSupervisorMemory(t *testing.T) {
	e := harness.Exclusive(t)
	e.Policy("p", `containers: [{name: supervisor, stop: {mode: Supervisor}}]`)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: idle, labels: {postlude.dev/policy: p}}
spec:
  containers:
  - {name: supervisor, image: %[1]q, command: [sleep, 1d]}
  - {name: tini, image: %[1]q, command: [tini, --, sleep, 1d]}
`, harness.ImageNginx)
	e.AwaitPod("idle")

	private := func(container string) int {
		kiB := map[string]int{}
		for line := range strings.Lines(e.Kubectl("exec", "idle", "--container", container, "--", "cat", "/proc/1/smaps_rollup")) {
			if fields := strings.Fields(line); len(fields) == 3 {
				kiB[fields[0]], _ = strconv.Atoi(fields[1])
			}
		}
		// The rest is the program's file, in the page cache, which the kernel can take back.
		if kiB["Anonymous:"] == 0 {
			t.Fatalf("no private memory was found for %s", container)
		}
		return kiB["Anonymous:"]
	}
	ours := private("supervisor")
	report(t, row{
		measure: "Private memory of an idle supervisor", figure: fmt.Sprintf("%d KiB", ours), plain: fmt.Sprintf("%d KiB for tini", private("tini")),
		target: "at most 3 MiB", holds: ours <= 3<<10,
	})
}
