//go:build bench

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/test/harness"
)

// reportsPeak first grows past the peak of its own start. It leaves, as its termination
// message, how far its cgroup's highest usage lay above the usage before the stop.
const reportsPeak = `
import os, signal, time
v1 = os.path.exists("/sys/fs/cgroup/memory/memory.stat")
def read(old, new): return int(open("/sys/fs/cgroup/" + ("memory/memory." + old if v1 else "memory." + new)).read())
def stop(*_):
    time.sleep(1)
    with open("/dev/termination-log", "w") as log: log.write(str(read("max_usage_in_bytes", "peak") - before))
    raise SystemExit
signal.signal(signal.SIGTERM, stop)
ballast = b"x" * (32 << 20)
before = read("usage_in_bytes", "current")
print("ready")
while True: time.sleep(60)
`

func TestAgentPeakMemory(t *testing.T) {
	e := harness.Exclusive(t)
	// A container that another waits for has the most processes of the agent, and one with many steps the most garbage.
	var steps []string
	for i := range 16 {
		steps = append(steps, fmt.Sprintf("{name: step-%d, exec: {command: [head, -c, '100000', /dev/urandom]}}", i))
	}
	e.Policy("p", `
containers:
- {name: hook, steps: [{name: wait, sleep: 1s}], stop: {}}
- {name: awaited, steps: [{name: wait, sleep: 1s}], stop: {}}
- {name: busy, steps: [`+strings.Join(steps, ", ")+`]}
- {name: supervisor, steps: [{name: wait, awaitExit: {container: awaited}}], stop: {mode: Supervisor}}`)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {postlude.dev/policy: p}, finalizers: [postlude.test/exit]}
spec:
  containers:
  - {name: hook, %[1]s}
  - {name: awaited, %[1]s}
  - {name: busy, %[1]s}
  - {name: supervisor, %[1]s}
  - {name: plain, %[1]s, lifecycle: {preStop: {exec: {command: [sleep, "1"]}}}}
`, fmt.Sprintf("image: %q, command: [python3, -uc, %q]", harness.ImageGunicorn, reportsPeak))
	pod := e.AwaitPod("app")
	defer func() { e.Must(e.Client.Patch(e.Ctx, pod, harness.NoFinalizers)) }()
	for _, container := range pod.Spec.Containers {
		e.Eventually(container.Name+" to be ready", func() error {
			if logs := e.Logs("app", container.Name); logs != "ready\n" {
				return fmt.Errorf("it printed %q", logs)
			}
			return nil
		})
	}
	e.Delete(pod)
	e.Await("the pod to stop", "app", pod, func() bool { return pod.Status.Phase == corev1.PodSucceeded })

	peak := map[string]float64{}
	for _, status := range pod.Status.ContainerStatuses {
		bytes, err := strconv.ParseFloat(status.State.Terminated.Message, 64)
		e.Must(err)
		peak[status.Name] = bytes
	}
	report(t, row{
		measure: "Peak charge of a stop to the container's memory",
		figure: fmt.Sprintf("%s; %s if another container waits for it; %s with 16 commands; %s above an idle supervisor",
			mebibytes(peak["hook"]), mebibytes(peak["awaited"]), mebibytes(peak["busy"]), mebibytes(peak["supervisor"])),
		plain: mebibytes(peak["plain"]) + " with a preStop hook of `sleep`", target: "at most 6 MiB",
		holds: max(peak["hook"], peak["awaited"], peak["busy"], peak["supervisor"]) <= 6*mib,
	})
}
