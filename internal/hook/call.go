package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/version"
)

const (
	dialTimeout    = 5 * time.Second
	requestTimeout = 30 * time.Second
	maxBodyBytes   = 64 << 10
	// callsPerService bounds what one receiver is sent at once, and all that a bad one can hold up.
	callsPerService = 32
	minRetryAfter   = time.Second
)

// event is one hook's CloudEvent, in the binary mode of the HTTP binding.
type event struct {
	service types.NamespacedName
	port    intstr.IntOrString
	target  *url.URL
	header  http.Header
	body    []byte
	// needed means that a later hook relies on the work being done, and not only accepted.
	needed bool
	// affinity picks the pod: the same while it answers 202, another on a retry.
	affinity string
}

func buildEvent(t task, a *v1alpha1.Action) (event, error) {
	hook, n := t.hook.HTTP, t.noticeFor(a)
	target, err := url.ParseRequestURI("/" + strings.TrimPrefix(hook.Path, "/"))
	if err != nil {
		return event{}, fmt.Errorf("its path cannot be used: %w", err)
	}
	body, err := json.Marshal(n)
	if err != nil {
		return event{}, fmt.Errorf("encoding the notice: %w", err)
	}
	policy, id := t.Record.Spec.PolicyRef, n.ID+"."+t.digest()
	resource := strings.TrimSuffix(strings.ToLower(policy.Kind), "y") + "ies"
	header := n.Header()
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "postlude/"+version.Version)
	header.Set("Ce-Specversion", "1.0")
	header.Set("Ce-Id", id)
	header.Set("Ce-Type", "dev.postlude."+strings.ToLower(string(t.Stage)))
	header.Set("Ce-Source", path.Join("/apis", v1alpha1.GroupVersion.String(), "namespaces", t.Namespace, resource, policy.Name))
	header.Set("Ce-Subject", url.PathEscape(n.Namespace)+"/"+url.PathEscape(n.Name))
	header.Set("Ce-Time", a.StartedAt.UTC().Format(time.RFC3339))
	// This also lets net/http resend on a kept connection that the receiver has just closed.
	header.Set("Idempotency-Key", id)
	return event{
		service: types.NamespacedName{Namespace: t.Namespace, Name: hook.Service.Name}, port: hook.Service.Port,
		target: target, header: header, body: body, affinity: t.jobName(a.Attempts),
		needed: t.Sequence.Needed(t.inSequence(), t.Notice),
	}, nil
}

// startCall starts the action's attempt. Run.Wake is called when there is news.
func (r *Runner) startCall(t task, a *v1alpha1.Action) {
	now, wake := r.clock.Now(), t.Wake
	ctx, cancel := context.WithTimeout(context.Background(), a.Deadline.Sub(now))
	report := r.attempts.put(keyOf(t.Record), attemptKeyOf(a), attempt{outcome: outcome{state: running}, cancel: cancel, touched: now})
	e, err := buildEvent(t, a)
	go func() {
		defer cancel()
		tell := func(o outcome) { report(o); wake() }
		if err != nil {
			tell(failure("%v", err))
			return
		}
		r.caller.deliver(ctx, e, tell)
	}()
}

// caller sends events straight to pods.
type caller struct {
	receivers *receivers
	transport http.RoundTripper
}

func newCaller(live client.Reader) *caller {
	// A bare transport follows no redirect, and this one uses no proxy.
	return &caller{receivers: newReceivers(live), transport: &http.Transport{
		DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
		MaxIdleConns:           8 * callsPerService,
		MaxIdleConnsPerHost:    callsPerService,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxBodyBytes,
		DisableCompression:     true,
	}}
}

// deliver makes one attempt, which goes on for as long as the receiver is to be asked again.
func (c *caller) deliver(ctx context.Context, e event, tell func(outcome)) {
	for asked := false; ; asked = true {
		result, again := c.ask(ctx, e)
		if result.state == failed && ctx.Err() != nil {
			if !asked {
				result.state = running // The hook's deadline came first, and Advance says so.
				tell(result)
			}
			return
		}
		tell(result)
		if result.state != running {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(again):
		}
	}
}

// ask sends one request. If the outcome is running, it also says when to ask again.
func (c *caller) ask(ctx context.Context, e event) (result outcome, again time.Duration) {
	receiver, leave, err := c.receivers.enter(ctx, e.service)
	if err != nil {
		return failure("Service %s was still busy with earlier calls", e.service.Name), 0
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	address, err := receiver.pick(ctx, e.port, e.affinity)
	if err != nil {
		return failure("%v", err), 0
	}
	response, err := c.transport.RoundTrip(e.request(ctx, address))
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		return failure("Service %s did not answer in time; a receiver that needs over %s must answer 202 with Retry-After", e.service.Name, requestTimeout), 0
	} else if err != nil {
		return failure("Service %s could not be called: %v", e.service.Name, err), 0
	}
	defer response.Body.Close()
	again, asked := retryAfter(response.Header.Get("Retry-After"), time.Now())
	result = e.judge(response.StatusCode, asked)
	result.output = tailOf(io.LimitReader(response.Body, maxBodyBytes))
	return result, again
}

func (e event) request(ctx context.Context, address string) *http.Request {
	target := *e.target
	target.Scheme, target.Host = "http", address
	body := func() io.ReadCloser { return io.NopCloser(bytes.NewReader(e.body)) }
	request := &http.Request{
		Method: http.MethodPost, URL: &target, Header: e.header,
		Host: e.service.Name + "." + e.service.Namespace + ".svc",
		Body: body(), ContentLength: int64(len(e.body)),
		GetBody: func() (io.ReadCloser, error) { return body(), nil },
	}
	return request.WithContext(ctx)
}

// judge follows CloudEvents' webhook specification, in which a plain 202 is a delivery.
func (e event) judge(code int, hasRetryAfter bool) outcome {
	answer := strings.TrimSpace(fmt.Sprintf("Service %s answered %d %s", e.service.Name, code, http.StatusText(code)))
	switch {
	case hasRetryAfter && (code == http.StatusAccepted || code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable):
		return outcome{state: running, message: answer + " with Retry-After, so it is asked again"}
	case code == http.StatusAccepted && e.needed:
		return outcome{state: running, message: answer + ", and a later hook needs the work done, so it is asked again"}
	case code/100 == 2:
		return outcome{state: succeeded}
	case code/100 == 3:
		return failure("%s, and redirects are not followed", answer)
	}
	return failure("%s", answer)
}

// retryAfter returns how long to wait before asking again, and whether the receiver said so.
func retryAfter(value string, now time.Time) (wait time.Duration, asked bool) {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return max(time.Duration(seconds)*time.Second, minRetryAfter), true
	}
	if when, err := http.ParseTime(value); err == nil {
		return max(when.Sub(now), minRetryAfter), true
	}
	return firstBackoff, value != ""
}
