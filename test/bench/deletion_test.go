//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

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
		target: "at most 3.5 times plain", holds: ratio <= 3.5,
		note: fmt.Sprintf("processor time a pod is %.1f ms in the controller and %.1f ms in the API server, which takes %.1f ms for a plain one",
			1000*medianOf(d.ours, func(l lifetime) float64 { return l.cpu })/float64(pods),
			1000*medianOf(d.ours, func(l lifetime) float64 { return l.apiCPU })/float64(pods), 1000*median(d.plainAPICPU)/float64(pods)),
	})
}

func TestWritesPerPod(t *testing.T) {
	// A policy's status is written at most every 2 s, however many pods it has. Refused writes are only listed.
	forPods := func(l lifetime) int {
		return len(where(l.writes, func(w write) bool {
			return !w.refused() && slices.Contains([]string{"pods", "terminations", "events"}, w.Object.Resource)
		}))
	}
	runs := slices.SortedFunc(slices.Values(thousand.get(t).ours), func(a, b lifetime) int { return forPods(a) - forPods(b) })
	middle := runs[len(runs)/2]
	if forPods(middle) < middle.pods {
		t.Fatalf("the audit log lacks the writes of %s", controllerUser)
	}
	report(t, row{
		measure: "Our API writes for each such pod",
		figure:  fmt.Sprintf("%.3f", float64(forPods(middle))/float64(middle.pods)),
		target:  "at most 5", holds: forPods(middle) <= 5*middle.pods, note: tally(middle.writes),
	})
}

func TestMemory1k(t *testing.T) { reportMemory(t, thousand.get(t).ours, 75) }
