//go:build bench

package bench

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/test/harness"
)

// rollingNginx is four pods of examples/nginx.yaml under steady load.
type rollingNginx struct {
	*harness.Env
	load  *harness.Load
	times []time.Duration
	// lostAtStart is what was sent before the new Service worked.
	lostAtStart int
}

func newRollingNginx(e *harness.Env, oldNew ...string) *rollingNginx {
	e.ApplyFile("examples/nginx.yaml", append(oldNew,
		"nginx:1.28", harness.ImageNginx, "containerPort: 80", "containerPort: 8080", "replicas: 2", "replicas: 4")...)
	e.AwaitPods("app=nginx", 4)
	service := &corev1.Service{}
	e.Get("nginx", service)
	r := &rollingNginx{Env: e, load: e.Load("http://" + service.Spec.ClusterIP)}
	r.load.AwaitMore(200)
	r.lostAtStart = r.load.Counts().Lost
	return r
}

// roll times one rollout, until the new pods are ready and the old ones gone.
func (r *rollingNginx) roll() {
	old := r.AwaitPods("app=nginx", 4)
	started := time.Now()
	r.Kubectl("rollout", "restart", "deployment/nginx")
	for slices.ContainsFunc(r.Pods("app=nginx"), func(pod *corev1.Pod) bool {
		return !harness.IsReady(pod) || slices.ContainsFunc(old, func(o *corev1.Pod) bool { return o.UID == pod.UID })
	}) {
		if time.Since(started) > r.Patience {
			r.T.Fatal("the rollout does not end")
		}
		time.Sleep(100 * time.Millisecond) // The harness's waits back off, which would blur the figure.
	}
	r.times = append(r.times, time.Since(started).Round(10*time.Millisecond))
}

func (r *rollingNginx) median() time.Duration {
	sorted := slices.Sorted(slices.Values(r.times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// finish logs the figures and returns how many requests the rollouts lost.
func (r *rollingNginx) finish(name string) int {
	counts := r.load.Stop()
	lost := counts.Lost - r.lostAtStart
	r.T.Logf("%s: median %s of %v; %d requests answered, %d lost %s", name, r.median(), r.times, counts.Answered, lost, counts.LastError)
	return lost
}

func TestRollingNginx(t *testing.T) {
	const rollouts, target = 10, 0.8
	e := harness.Exclusive(t)
	policy := newRollingNginx(e)
	sleep := newRollingNginx(e.Another(), "postlude.dev/policy", "control",
		"        readinessProbe:", "        lifecycle: {preStop: {exec: {command: [sleep, '5']}}}\n        readinessProbe:")
	for range rollouts { // In turns, so that both see the same machine.
		policy.roll()
		sleep.roll()
	}

	ratio := policy.median().Seconds() / sleep.median().Seconds()
	lost := policy.finish("awaitQuiet and SIGQUIT")
	sleep.finish("preStop sleep 5")
	t.Logf("ratio %.2f", ratio)
	if lost > 0 || ratio > target {
		t.Errorf("the target is no lost request and a ratio of at most %.1f", target)
	}
}

func TestIdleSupervisorMemory(t *testing.T) {
	const targetKiB = 3 << 10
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

	for _, container := range []string{"supervisor", "tini"} {
		kiB := map[string]int{}
		for line := range strings.Lines(e.Kubectl("exec", "idle", "--container", container, "--", "cat", "/proc/1/smaps_rollup")) {
			if fields := strings.Fields(line); len(fields) == 3 {
				kiB[fields[0]], _ = strconv.Atoi(fields[1])
			}
		}
		// The rest is the program's file, in the page cache, which the kernel can take back.
		private := kiB["Anonymous:"]
		t.Logf("%-10s private %d KiB; resident with its mapped files %d KiB", container, private, kiB["Rss:"])
		if private == 0 || private > targetKiB {
			t.Errorf("the target for %s is at most %d KiB of private memory", container, targetKiB)
		}
	}
}
