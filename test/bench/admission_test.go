//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"postlude.dev/postlude/test/harness"
)

// timings holds, for each run, the time that each request spent in the API server.
type timings [][]time.Duration

func (t timings) at(q float64) time.Duration {
	return medianOf(t, func(run []time.Duration) time.Duration { return quantile(run, q) })
}

type requestKind struct{ verb, policy string }

// admissions takes its times from the audit log, which has microseconds. Both the API server's histogram and the
// controller's are too coarse, and neither shows that a stamp makes the API server start a delete again.
var admissions = shared[map[requestKind]timings]{run: func(t *testing.T) map[requestKind]timings {
	e := harness.Exclusive(t)
	e.Policy("p", "containers: [{name: app, steps: [{name: tell, exec: {command: [/probe, notice]}}]}]")
	warm := fleet{e, "p", 2 * clients} // It opens the API server's connections to both replicas.
	warm.each(warm.createPod)
	warm.remove(0)

	results := map[requestKind]timings{}
	for range size(3, 1) {
		for _, policy := range []string{noPolicy, "p"} {
			f := fleet{e, policy, size(200, 10)}
			create, remove := requestKind{"create", policy}, requestKind{"delete", policy}
			results[create] = append(results[create], f.paced(create.verb, f.createPod))
			results[remove] = append(results[remove], f.paced(remove.verb, f.deletePod))
		}
	}
	purge(e)
	return results
}}

// paced sends 50 requests a second, however slow the answers, and returns each one's time in the API server.
func (f fleet) paced(verb string, send func(i int) error) []time.Duration {
	log, started := followAudit(f.e), time.Now()
	var group errgroup.Group
	for i := range f.size {
		time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / 50)))
		group.Go(func() error { return send(i) })
	}
	f.e.Must(group.Wait())

	var took []time.Duration
	stamps := 0
	f.e.Eventually("the audit log to show every request", func() error {
		for _, w := range log.next() {
			switch {
			case w.Object.Namespace != f.e.Namespace || w.Object.Resource != "pods":
			case w.Verb == verb:
				took = append(took, w.Answered.Sub(w.Received))
			case w.User.Username == controllerUser:
				stamps++
			}
		}
		if len(took) != f.size {
			return fmt.Errorf("it shows %d of %d", len(took), f.size)
		}
		return nil
	})
	if verb == "delete" && f.policy != noPolicy && stamps < f.size {
		f.e.T.Fatalf("the webhook stamped only %d of %d pods", stamps, f.size)
	}
	return took
}

func reportAdmission(t *testing.T, verb string, target time.Duration) {
	t.Helper()
	results := admissions.get(t)
	ours, plain := results[requestKind{verb, "p"}], results[requestKind{verb, noPolicy}]
	added := ours.at(0.99) - plain.at(0.99)
	report(t, row{
		measure: fmt.Sprintf("A %s at 50 a second, p99", verb),
		figure:  fmt.Sprintf("%s, so %s added", millis(ours.at(0.99)), millis(added)), plain: millis(plain.at(0.99)),
		target: fmt.Sprintf("at most %d ms added", target.Milliseconds()), holds: added <= target,
		note: fmt.Sprintf("p50 %s, and plain %s", millis(ours.at(0.5)), millis(plain.at(0.5))),
	})
}

func TestWebhookCreate(t *testing.T) { reportAdmission(t, "create", 10*time.Millisecond) }

func TestWebhookDelete(t *testing.T) { reportAdmission(t, "delete", 50*time.Millisecond) }
