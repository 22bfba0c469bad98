//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"postlude.dev/postlude/internal/app/webhookconfig"
	"postlude.dev/postlude/test/harness"
)

// timings holds, for each run, the time that each request took.
type timings [][]time.Duration

func (t timings) at(q float64) time.Duration {
	return medianOf(t, func(run []time.Duration) time.Duration { return quantile(run, q) })
}

type requestKind struct {
	verb, policy string
	perSecond    int
}

const (
	fullRate = 50
	// lowRate is one at which two cores keep up with all that follows a delete, so that requests do not queue.
	lowRate = 10
)

// admission has the time of each call inside our webhook, and that of the whole request in the API server.
// Only the second shows that a webhook may be called twice, and what the injected pod costs to check and store.
type admission struct{ calls, requests timings }

var admissions = shared[map[requestKind]admission]{run: func(t *testing.T) map[requestKind]admission {
	e := harness.Exclusive(t)
	c := restartController(e)
	e.Policy("p", "containers: [{name: app, steps: [{name: tell, exec: {command: [/probe, notice]}}]}]")
	warm := fleet{e, "p", 2 * clients} // It opens the API server's connections to both replicas.
	warm.each(warm.createPod)
	warm.remove(0)

	results := map[requestKind]admission{}
	measure := func(f fleet, verb, path string, perSecond int, send func(i int) error) {
		kind, before := requestKind{verb, f.policy, perSecond}, c.webhookCalls(path)
		requests := f.paced(verb, perSecond, send)
		results[kind] = admission{append(results[kind].calls, c.webhookCalls(path).since(before)), append(results[kind].requests, requests)}
	}
	for range size(3, 1) {
		for _, policy := range []string{noPolicy, "p"} {
			f := fleet{e, policy, size(200, 10)}
			measure(f, "create", webhookconfig.PathInject, fullRate, f.createPod)
			measure(f, "delete", webhookconfig.PathStamp, fullRate, f.deletePod)
		}
		few := fleet{e, "p", size(100, 5)}
		few.create()
		measure(few, "delete", webhookconfig.PathStamp, lowRate, few.deletePod)
	}
	purge(e)
	return results
}}

// paced sends requests [steadily], and returns each one's time in the audit log.
func (f fleet) paced(verb string, perSecond int, send func(i int) error) []time.Duration {
	log := followAudit(f.e)
	f.e.Must(steadily(f.size, perSecond, send))

	var took []time.Duration
	stamps := 0
	f.e.Eventually("the audit log to show every request", func() error {
		for _, w := range log.next() {
			switch {
			case w.storesStamp() && !w.refused():
				stamps++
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

func reportAdmission(t *testing.T, verb string, perSecond int, target time.Duration) {
	t.Helper()
	results := admissions.get(t)
	ours, plain := results[requestKind{verb, "p", perSecond}], results[requestKind{verb, noPolicy, fullRate}]
	calls, requests := ours.calls, ours.requests
	report(t, row{
		measure: fmt.Sprintf("Webhook time at %d %ss a second, p99", perSecond, verb), figure: millis(calls.at(0.99)),
		target: fmt.Sprintf("at most %d ms", target.Milliseconds()), holds: calls.at(0.99) <= target,
		note: fmt.Sprintf("p50 %s, and %.1f calls a request; the whole request takes p50 %s and p99 %s, and a plain one %s and %s",
			millis(calls.at(0.5)), float64(len(calls[0]))/float64(len(requests[0])),
			millis(requests.at(0.5)), millis(requests.at(0.99)), millis(plain.requests.at(0.5)), millis(plain.requests.at(0.99))),
	})
}

func TestWebhookCreate(t *testing.T) { reportAdmission(t, "create", fullRate, 10*time.Millisecond) }

func TestWebhookDelete(t *testing.T) { reportAdmission(t, "delete", fullRate, 100*time.Millisecond) }

func TestWebhookDeleteUnqueued(t *testing.T) {
	reportAdmission(t, "delete", lowRate, 50*time.Millisecond)
}
