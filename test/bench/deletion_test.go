//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/test/harness"
)

// deletions is several runs of 1,000 pods, plain and ours in turns.
type deletions struct {
	plain       []time.Duration
	plainAPICPU []float64
	ours        []lifetime
}

func (d deletions) oursTook() time.Duration {
	return medianOf(d.ours, func(l lifetime) time.Duration { return l.deletion })
}

var thousand = shared[deletions]{run: func(t *testing.T) (d deletions) {
	e := harness.Exclusive(t)
	e.Sink()
	plain := fleet{e, noPolicy, size(1000, 10)}
	for range size(3, 1) {
		c := restartController(e)
		plain.create()
		before := c.apiServerCPU()
		took := plain.remove(1)
		d.plainAPICPU = append(d.plainAPICPU, c.apiServerCPU()-before)
		l := liveAndDie(e, c, plain.size)
		t.Logf("plain %s, ours %s", seconds(took), seconds(l.deletion))
		d.plain, d.ours = append(d.plain, took), append(d.ours, l)
		purge(e)
	}
	return d
}}

func TestDelete1k(t *testing.T) {
	d := thousand.get(t)
	pods, plain := d.ours[0].pods, median(d.plain)
	ratio := d.oursTook().Seconds() / plain.Seconds()
	report(t, row{
		measure: fmt.Sprintf("Deleting %d pods with an `http` cleanup", pods),
		figure:  fmt.Sprintf("%s, %.2f times plain", seconds(d.oursTook()), ratio), plain: seconds(plain),
		target: "at most 4.5 times plain", holds: ratio <= 4.5,
		note: fmt.Sprintf("processor time a pod is %.1f ms in the controller and %.1f ms in the API server, which takes %.1f ms for a plain one",
			1000*medianOf(d.ours, func(l lifetime) float64 { return l.cpu })/float64(pods),
			1000*medianOf(d.ours, func(l lifetime) float64 { return l.apiCPU })/float64(pods), 1000*median(d.plainAPICPU)/float64(pods)),
	})
}

func TestWritesPerPod(t *testing.T) {
	forPods := func(l lifetime) int { return len(where(l.writes, write.forPod)) }
	runs := slices.SortedFunc(slices.Values(thousand.get(t).ours), func(a, b lifetime) int { return forPods(a) - forPods(b) })
	middle := runs[len(runs)/2]
	reportWrites(t, "Our API writes for each such pod", middle.writes, middle.pods)
}

// TestWritesPerRunningPod has pods on kubelets, which take time to stop and are written to meanwhile.
func TestWritesPerRunningPod(t *testing.T) {
	e := harness.Exclusive(t)
	e.Sink()
	e.Policy("p", httpCleanup)
	pods := make([]*corev1.Pod, size(7, 2))
	for i := range pods {
		pods[i] = newPod(e, fmt.Sprint("running-", i), "p")
		e.Must(e.Client.Create(e.Ctx, pods[i]))
	}
	for _, pod := range pods {
		e.AwaitPod(pod.Name)
	}
	log := followAudit(e)
	for _, pod := range pods {
		e.Delete(pod)
		e.AwaitGone(pod)
	}
	writes := where(log.oursUntilQuiet(), func(w write) bool { return w.Object.Namespace == e.Namespace || w.storesStamp() })
	reportWrites(t, "Our API writes for each such pod that ran, and stops at once", writes, len(pods))
}

func reportWrites(t *testing.T, measure string, writes []write, pods int) {
	t.Helper()
	count := len(where(writes, write.forPod))
	if count < pods {
		t.Fatalf("the audit log lacks the writes of %s", controllerUser)
	}
	report(t, row{
		measure: measure, figure: fmt.Sprintf("%.3f", float64(count)/float64(pods)),
		target: "at most 3, refused ones included", holds: count <= 3*pods, note: tally(writes),
	})
}

func TestMemory1k(t *testing.T) { reportMemory(t, thousand.get(t).ours, 75) }
