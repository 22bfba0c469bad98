package drill

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"postlude.dev/postlude/internal/kube"
)

// Port resolves a number, or the name of a port of the pod.
func Port(pod *corev1.Pod, text string) (int32, error) {
	if number, err := strconv.ParseUint(text, 10, 16); err == nil && number > 0 {
		return int32(number), nil
	}
	for _, container := range kube.LongRunning(&pod.Spec) {
		for _, port := range container.Ports {
			if port.Name == text {
				return port.ContainerPort, nil
			}
		}
	}
	return 0, fmt.Errorf("pod %s has no port named %q; give a number from 1 to 65535", pod.Name, text)
}

// Answer is how a request ended.
type Answer struct {
	// Status is 0 if none arrived.
	Status int   `json:"status,omitempty"`
	Bytes  int64 `json:"bytes"`
	// Cut says how the connection broke. It is empty for a whole answer.
	Cut string `json:"cut,omitempty"`
	// Unframed is set for a body that ends with its connection, where a cut cannot be told from the end.
	Unframed bool      `json:"unframed,omitempty"`
	EndedAt  time.Time `json:"endedAt"`
}

// Lost reports whether a client would have noticed. A proxy that loses its backend answers with a server error.
func (a Answer) Lost() bool { return a.Cut != "" || a.Status >= http.StatusInternalServerError }

// String says in a few words how it ended.
func (a Answer) String() string {
	switch {
	case a.Status == 0:
		return "got no answer: " + a.Cut
	case a.Cut != "":
		return fmt.Sprintf("was cut after %d bytes: %s", a.Bytes, a.Cut)
	}
	return fmt.Sprintf("was answered with %d %s and %d bytes", a.Status, http.StatusText(a.Status), a.Bytes)
}

// Request is a request in flight.
type Request struct {
	clock  clock.WithDelayedExecution
	answer chan Answer
	cancel context.CancelCauseFunc
}

// Send sends a GET, and returns once it has been open for the lead time. One that ends sooner can prove nothing, and is an error.
func Send(ctx context.Context, clock clock.WithDelayedExecution, address string, lead time.Duration) (*Request, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		cancel(nil)
		return nil, fmt.Errorf("--path is not a path: %w", errors.Unwrap(err))
	}
	r := &Request{clock: clock, answer: make(chan Answer, 1), cancel: cancel}
	go func() { r.answer <- r.roundTrip(request) }()
	select {
	case early := <-r.answer:
		cancel(nil)
		return nil, fmt.Errorf("within %s the request %s; choose a --port and --path that take some seconds to answer", lead, early)
	case <-clock.After(lead):
		return r, nil
	}
}

// Await returns the answer. It is called once the pod is gone, so one that takes longer than timeout is lost.
func (r *Request) Await(timeout time.Duration) Answer {
	timer := r.clock.AfterFunc(timeout, func() { r.cancel(errors.New("it still hung when the pod was gone")) })
	defer timer.Stop()
	return <-r.answer
}

func (r *Request) roundTrip(request *http.Request) Answer {
	// A bare transport follows no redirect and uses no proxy. As in a probe, the certificate is not verified.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	defer transport.CloseIdleConnections()
	var answer Answer
	response, err := transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		answer.Status = response.StatusCode
		answer.Unframed = response.ContentLength < 0 && len(response.TransferEncoding) == 0 && !response.Uncompressed
		answer.Bytes, err = io.Copy(io.Discard, response.Body)
	}
	switch cause := context.Cause(request.Context()); {
	case err == nil:
	case cause != nil:
		answer.Cut = cause.Error()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		answer.Cut = "the connection was closed"
	default:
		answer.Cut = err.Error()
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			answer.Cut = failed.Err.Error() // Without the addresses of the port-forward.
		}
	}
	answer.EndedAt = r.clock.Now()
	return answer
}
