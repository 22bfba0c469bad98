//go:build bench

package bench

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/test/harness"
)

const (
	// clients is how many requests a fleet has in flight.
	clients = 8
	// noPolicy makes a pod plain.
	noPolicy    = ""
	httpCleanup = "cleanup: [{name: gone, http: {service: {name: sink, port: 80}, path: /gone}}]\n"
)

func newPod(e *harness.Env, name, policy string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: harness.ImageProbe, Command: []string{"/probe"}}}},
	}
	if policy != noPolicy {
		pod.Labels = map[string]string{v1alpha1.LabelPolicy: policy}
	}
	return pod
}

// fleet is pods that no scheduler serves. They load the API server and Postlude, and no kubelet.
type fleet struct {
	e      *harness.Env
	policy string
	size   int
}

func (f fleet) pod(i int) *corev1.Pod {
	pod := newPod(f.e, fmt.Sprintf("pod-%s%d", f.policy, i), f.policy)
	pod.Spec.SchedulerName = "nobody"
	return pod
}

func (f fleet) createPod(i int) error {
	pod := f.pod(i)
	if err := f.e.Client.Create(f.e.Ctx, pod); err != nil {
		return err
	}
	if f.policy != noPolicy && len(pod.Annotations) == 0 {
		return fmt.Errorf("pod %s was admitted without the webhook", pod.Name)
	}
	return nil
}

func (f fleet) deletePod(i int) error { return f.e.Client.Delete(f.e.Ctx, f.pod(i)) }

func (f fleet) each(do func(i int) error) {
	var group errgroup.Group
	group.SetLimit(clients)
	for i := range f.size {
		group.Go(func() error { return do(i) })
	}
	f.e.Must(group.Wait())
}

// create returns once the controller has seen every pod that is its own.
func (f fleet) create() {
	f.each(f.createPod)
	if f.policy != noPolicy {
		f.awaitCounted(f.size)
	}
}

func (f fleet) awaitCounted(pods int) {
	var policy v1alpha1.TerminationPolicy
	f.e.Await("the policy to count its pods", f.policy, &policy, func() bool { return int(policy.Status.CurrentPods) == pods })
}

// remove returns the time from the first delete until the namespace has only that many other pods.
func (f fleet) remove(others int) time.Duration {
	started := time.Now()
	f.each(f.deletePod)
	for giveUp := time.Now().Add(10 * time.Minute); ; time.Sleep(50 * time.Millisecond) { // The harness's waits back off.
		var left corev1.PodList
		f.e.Must(f.e.Client.List(f.e.Ctx, &left, client.InNamespace(f.e.Namespace), client.Limit(int64(others+1))))
		if len(left.Items) <= others {
			return time.Since(started)
		}
		if time.Now().After(giveUp) {
			f.e.T.Fatal("the pods do not go")
		}
	}
}

// purge removes now what the namespace's deletion and the controller would remove during the next experiment.
func purge(e *harness.Env) {
	for _, kind := range []client.Object{&v1alpha1.TerminationPolicy{}, &v1alpha1.Termination{}, &corev1.Event{}} {
		e.Eventually("a collection to be deleted", func() error { return e.Client.DeleteAllOf(e.Ctx, kind, client.InNamespace(e.Namespace)) })
	}
	e.Eventually("the stamps to be deleted", func() error {
		return e.Client.DeleteAllOf(e.Ctx, &corev1.ConfigMap{}, client.InNamespace(harness.SystemNamespace), client.MatchingLabels{v1alpha1.LabelState: stampstore.State})
	})
	dropPolicies(e)
}

// lifetime is what one fleet of ours cost, on a controller that had just started.
type lifetime struct {
	pods     int
	deletion time.Duration
	// The leader's memory before the pods, with them, and just after their deletion.
	emptyMemory, fullMemory, finalMemory float64
	// The processor seconds of the controller and of the API server, and our writes, for the deletion.
	cpu, apiCPU float64
	writes      []write
}

// liveAndDie creates and deletes pods that have one http cleanup, in a namespace that has only a sink.
func liveAndDie(e *harness.Env, c controller, pods int) lifetime {
	e.Policy("p", httpCleanup)
	f := fleet{e, "p", pods}
	l := lifetime{pods: pods, emptyMemory: c.memory()}
	f.create()
	l.fullMemory = c.memory()
	c.profile(fmt.Sprint("heap-", pods), "heap", nil)

	var profiling sync.WaitGroup
	defer profiling.Wait()
	profiling.Go(func() { c.profile(fmt.Sprint("cpu-", pods), "profile", map[string]string{"seconds": "8"}) })
	log, callsBefore := followAudit(e), cleanupCalls(e)
	cpuBefore, apiBefore := c.cpu(), c.apiServerCPU()
	l.deletion = f.remove(1)
	l.finalMemory, l.apiCPU = c.memory(), c.apiServerCPU()-apiBefore
	l.writes = log.oursUntilQuiet()
	l.cpu = c.cpu() - cpuBefore

	recorded := c.metric(c.leader, `postlude_terminations_total{phase="Succeeded",policy_kind="TerminationPolicy",reason="Deletion"}`)
	if calls := cleanupCalls(e) - callsBefore; calls < pods || int(recorded) < pods {
		e.T.Fatalf("%d pods went with %d cleanup calls and %.0f records of success", pods, calls, recorded)
	}
	return l
}

// cleanupCalls counts in the sink's log, since a list of all its requests would outgrow its memory.
func cleanupCalls(e *harness.Env) int { return strings.Count(e.Logs("sink", ""), "POST /gone: 200") }

// reportMemory judges the median of several lifetimes.
func reportMemory(t *testing.T, runs []lifetime, targetMiB float64) {
	t.Helper()
	empty := medianOf(runs, func(l lifetime) float64 { return l.emptyMemory })
	full := medianOf(runs, func(l lifetime) float64 { return l.fullMemory })
	final := medianOf(runs, func(l lifetime) float64 { return l.finalMemory })
	report(t, row{
		measure: fmt.Sprintf("Memory with %d of our pods", runs[0].pods),
		figure:  mebibytes(full), target: fmt.Sprintf("at most %.0f MiB", targetMiB), holds: full <= targetMiB*mib,
		note: fmt.Sprintf("%s before them, so %.1f KiB a pod; %s just after their deletion",
			mebibytes(empty), (full-empty)/1024/float64(runs[0].pods), mebibytes(final)),
	})
}
