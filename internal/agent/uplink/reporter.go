package uplink

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"postlude.dev/postlude/internal/plan"
)

const (
	// flushWait is the most that reporting may hold up a stop.
	flushWait = time.Second
	// sendTimeout bounds one report with its retries.
	sendTimeout = 5 * time.Second
	// resendAfter is the pause before a report that did not arrive is tried again.
	resendAfter = 2 * time.Second
)

// Reporter keeps the state of a container's actions and sends it in the
// background. Changes made while a report is under way go out together in the next.
type Reporter struct {
	client  *Client
	changed chan struct{}

	mu        sync.Mutex
	report    plan.Report
	reachable bool
	revision  int
	// settled is closed once the present revision has arrived or been given up on.
	settled chan struct{}
}

// NewReporter returns a reporter that sends nothing before the first change,
// and nothing ever if client is nil. reachable says whether the endpoint has answered.
func NewReporter(client *Client, report plan.Report, reachable bool) *Reporter {
	report.Version, report.Results = plan.Version, slices.Clone(report.Results)
	r := &Reporter{client: client, report: report, reachable: reachable, changed: make(chan struct{}, 1)}
	if client != nil {
		go r.send()
	}
	return r
}

// Update changes the report.
func (r *Reporter) Update(change func(*plan.Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.report)
	r.revision++
	if r.settled == nil {
		r.settled = make(chan struct{})
	}
	r.wake()
}

// Set replaces the result of the same stage and name.
func (r *Reporter) Set(result plan.Result) {
	r.Update(func(report *plan.Report) {
		for i, old := range report.Results {
			if old.Stage == result.Stage && old.Name == result.Name {
				report.Results[i] = result
			}
		}
	})
}

// Diagnose sets the likely cause, should the container be killed.
func (r *Reporter) Diagnose(text string) {
	r.Update(func(report *plan.Report) { report.Diagnosis = text })
}

// Results returns the present state of every action.
func (r *Reporter) Results() []plan.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.report.Results)
}

// Flush waits a short while for the present state to arrive. It does not wait
// for an endpoint that was out of reach when last tried.
func (r *Reporter) Flush() {
	r.mu.Lock()
	settled, reachable := r.settled, r.reachable
	r.mu.Unlock()
	if r.client == nil || settled == nil || !reachable {
		return
	}
	select {
	case <-settled:
	case <-time.After(flushWait):
	}
}

func (r *Reporter) wake() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *Reporter) send() {
	for range r.changed {
		var sent int
		ctx, cancel := context.WithTimeout(context.Background(), sendTimeout)
		_, err := r.client.call(ctx, plan.PathReport, func() ([]byte, error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			select {
			case <-r.changed: // This report covers it.
			default:
			}
			sent = r.revision
			return json.Marshal(r.report)
		})
		cancel()
		r.settle(sent, err == nil)
		if err != nil && !isRefusal(err) {
			time.AfterFunc(resendAfter, r.wake)
		}
	}
}

func (r *Reporter) settle(revision int, arrived bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reachable = arrived
	if r.settled != nil && (revision == r.revision || !arrived) {
		close(r.settled)
		r.settled = nil
	}
}
