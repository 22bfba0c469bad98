//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/test/harness"
)

// quietNode runs neither the controller nor the sink.
const quietNode = "node2"

// firstSeen watches the namespace. The function that it returns waits until a pod has been in a state, and says
// when the watch first showed that.
func firstSeen(e *harness.Env, state string, holds func(*corev1.Pod) bool) func(name string) time.Time {
	// A watch from the latest version fails where the API server's cache cannot learn from etcd that it is current.
	watch, err := e.Clientset.CoreV1().Pods(e.Namespace).Watch(e.Ctx, metav1.ListOptions{ResourceVersion: "0"})
	e.Must(err)
	e.T.Cleanup(watch.Stop)
	var times sync.Map
	go func() {
		for event := range watch.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && holds(pod) {
				times.LoadOrStore(pod.Name, time.Now())
			}
		}
	}()
	return func(name string) (at time.Time) {
		e.Eventually(name+" to be "+state, func() error {
			value, seen := times.Load(name)
			if !seen {
				return fmt.Errorf("no event has shown it %s", state)
			}
			at = value.(time.Time)
			return nil
		})
		return at
	}
}

func startPod(e *harness.Env, pod *corev1.Pod) {
	pod.Spec.NodeName = quietNode
	e.Must(e.Client.Create(e.Ctx, pod))
}

// stopInTurn waits until all pods are Ready, then deletes each once the one before has gone.
func stopInTurn(e *harness.Env, pods []*corev1.Pod) {
	for _, pod := range pods {
		e.AwaitPod(pod.Name)
	}
	for _, pod := range pods {
		e.Delete(pod)
		e.AwaitGone(pod)
	}
}

// tellAge is a script that tells the sink the present time since boot, and the start and name of a process.
func tellAge(pid, url string) string {
	return fmt.Sprintf(`read -r now _ </proc/uptime; read -r stat </proc/%s/stat; set -- $stat; wget -qO- "%s?$now,${22},$2"`, pid, url)
}

// ages reads what [tellAge] sent. Both of its clocks count hundredths of a second.
func ages(e *harness.Env, sink *harness.Sink, path string, count int, process string) []time.Duration {
	var found []time.Duration
	for _, request := range sink.Await(path, count) {
		var whole, hundredths, start int
		_, err := fmt.Sscanf(request.Query, "%d.%d,%d,("+process+")", &whole, &hundredths, &start)
		if err != nil {
			e.T.Fatalf("%q does not give the age of %s: %v", request.Query, process, err)
		}
		found = append(found, time.Duration(100*whole+hundredths-start)*10*time.Millisecond)
	}
	return found
}

// The hook starts when the runtime forks its process, so the figure includes the agent's own start.
func TestFirstStep(t *testing.T) {
	e := harness.Exclusive(t)
	sink, count := e.Sink(), size(7, 1)
	e.Policy("p", fmt.Sprintf("containers: [{name: app, steps: [{name: tell, exec: {command: [sh, -c, %q]}}]}]", tellAge("$PPID", sink.URL("/step"))))
	var pods []*corev1.Pod
	for i := range count {
		plain := newPod(e, fmt.Sprint("plain-", i), noPolicy)
		plain.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", tellAge("self", sink.URL("/plain"))}},
		}}
		pods = append(pods, plain, newPod(e, fmt.Sprint("ours-", i), "p"))
	}
	for _, pod := range pods {
		app := &pod.Spec.Containers[0]
		app.Image, app.Command = harness.ImageBusybox, []string{"sh", "-c", "trap exit TERM; sleep 1d & wait"}
		startPod(e, pod)
	}
	stopInTurn(e, pods)

	ours, plain := ages(e, sink, "/step", count, "postlude-agent"), ages(e, sink, "/plain", count, "sh")
	report(t, row{
		measure: "From the hook's start to the first step, p50", figure: millis(median(ours)), plain: millis(median(plain)),
		target: "at most 100 ms", holds: median(ours) <= 100*time.Millisecond, note: "at worst " + millis(slices.Max(ours)),
	})
}

func TestExitToCleanup(t *testing.T) {
	e := harness.Exclusive(t)
	sink := e.Sink()
	e.Policy("p", httpCleanup)
	exitSeen := firstSeen(e, "stopped", func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) == 1 && pod.Status.ContainerStatuses[0].State.Terminated != nil
	})
	pods := make([]*corev1.Pod, size(7, 1))
	for i := range pods {
		pods[i] = newPod(e, fmt.Sprint("ours-", i), "p")
		startPod(e, pods[i])
	}
	stopInTurn(e, pods)

	var delays []time.Duration
	for i, call := range sink.Await("/gone", len(pods))[:len(pods)] {
		if name := call.Header.Get("Kube-Delete-Name"); name != pods[i].Name {
			t.Fatalf("call %d is for %s, want %s", i, name, pods[i].Name)
		}
		delays = append(delays, call.Time.Sub(exitSeen(pods[i].Name)))
	}
	purge(e)
	report(t, row{
		measure: "From the exit in the API to an `http` cleanup, p50", figure: millis(median(delays)),
		target: "at most 200 ms", holds: median(delays) <= 200*time.Millisecond, note: "at worst " + millis(slices.Max(delays)),
	})
}

func TestTimeToReady(t *testing.T) {
	e := harness.Exclusive(t)
	e.Policy("injected", "containers: [{name: app, steps: [{name: tell, exec: {command: [/probe, notice]}}]}]")
	e.Policy("recorded", "")
	e.AwaitAgentMounted("injected", quietNode)
	readySeen := firstSeen(e, "Ready", harness.IsReady)
	kinds := []struct{ name, policy string }{{"plain", noPolicy}, {"injected", "injected"}, {"recorded", "recorded"}}
	took, rounds := map[string][]time.Duration{}, size(5, 1)
	for round := range rounds {
		// The kubelet looks at its containers once a second. A round's pods start together, so that they meet
		// the same point of that second, and each round meets another.
		time.Sleep(time.Duration(round) * time.Second / time.Duration(rounds))
		created := map[string]time.Time{}
		for i := range kinds {
			kind := kinds[(i+round)%len(kinds)]
			pod := newPod(e, fmt.Sprint(kind.name, round), kind.policy)
			created[kind.name] = time.Now()
			startPod(e, pod)
			if kind.name == "injected" && !harness.IsInjected(pod) {
				t.Fatalf("nothing was injected into %s", pod.Name)
			}
		}
		for name, at := range created {
			took[name] = append(took[name], readySeen(fmt.Sprint(name, round)).Sub(at))
		}
	}
	e.Kubectl("delete", "pods", "--all")

	plain, injected, recorded := median(took["plain"]), median(took["injected"]), median(took["recorded"])
	report(t, row{
		measure: "Time to Ready, with steps", figure: seconds(injected), plain: seconds(plain),
		target: "under 0.1 s more than plain", holds: injected-plain < 100*time.Millisecond, note: "added: " + millis(injected-plain),
	})
	report(t, row{
		measure: "Time to Ready, nothing injected", figure: seconds(recorded), plain: seconds(plain),
		target: "as plain, within 0.25 s", holds: recorded-plain <= 250*time.Millisecond,
	})
}

func TestAgentSize(t *testing.T) {
	agent, err := os.Stat(filepath.Join("..", "..", "dist", "linux-"+runtime.GOARCH, "postlude-agent"))
	if err != nil {
		t.Fatalf("%v; run `make image`", err)
	}
	report(t, row{measure: "Agent binary", figure: mebibytes(float64(agent.Size())), target: "at most 8 MiB", holds: agent.Size() <= 8*mib})
}
