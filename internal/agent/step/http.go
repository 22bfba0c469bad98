//go:build linux

package step

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"syscall"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/version"
	"postlude.dev/postlude/notice"
)

const (
	// maxBodyBytes is how much of an answer is read. An endless one must not hold up the stop.
	maxBodyBytes = 1 << 20
	maxRedirects = 10
)

func (r Runner) request(ctx context.Context, action plan.HTTP, n notice.Notice, result *plan.Result) error {
	if action.Port == 0 {
		return noSuchPort(action.PortName)
	}
	response, err := r.send(ctx, action, n)
	if r.AsKubelet && errors.Is(err, http.ErrSchemeMismatch) {
		action.Scheme = "http"
		response, err = r.send(ctx, action, n)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var tail plan.Tail
	_, err = io.Copy(&tail, io.LimitReader(response.Body, maxBodyBytes))
	result.Output, result.Message = tail.String(), "answered "+response.Status
	switch {
	case err != nil && ctx.Err() != nil:
		return err
	case response.StatusCode >= http.StatusBadRequest && !r.AsKubelet:
		return errors.New(result.Message)
	}
	return nil
}

func (r Runner) send(ctx context.Context, action plan.HTTP, n notice.Notice) (*http.Response, error) {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	// Whatever the path holds, it does not choose where the request goes.
	target = &url.URL{
		Scheme:   cmp.Or(action.Scheme, "http"),
		Host:     net.JoinHostPort(cmp.Or(action.Host, r.PodIP, "127.0.0.1"), strconv.Itoa(int(action.Port))),
		Path:     target.Path,
		RawPath:  target.RawPath,
		RawQuery: target.RawQuery,
	}
	request, err := http.NewRequestWithContext(ctx, action.Method, target.String(), http.NoBody)
	if err != nil {
		return nil, fmt.Errorf("making the request: %w", err)
	}
	request.Header = headers(action, n)
	request.Host = request.Header.Get("Host")
	client := http.Client{
		Transport: &http.Transport{
			DialContext:       r.dial,
			DisableKeepAlives: true,
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // As in a probe.
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if r.AsKubelet && next.URL.Hostname() == target.Hostname() && len(via) < maxRedirects {
				return nil
			}
			return http.ErrUseLastResponse
		},
	}
	return client.Do(request)
}

func headers(action plan.HTTP, n notice.Notice) http.Header {
	header := http.Header{}
	for _, h := range action.Headers {
		header.Add(h.Name, h.Value)
	}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "postlude-agent/"+version.Version)
	}
	maps.Copy(header, n.Header())
	if action.ReasonHeader != "" {
		header.Set(action.ReasonHeader, string(n.Reason))
	}
	return header
}

// dial tries the pod's address, as a probe would, and then loopback, where
// administrative ports often listen alone.
func (r Runner) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, network, address)
	if r.AsKubelet || !errors.Is(err, syscall.ECONNREFUSED) {
		return conn, err
	}
	_, port, _ := net.SplitHostPort(address)
	for _, loopback := range []string{"127.0.0.1", "::1"} {
		if conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(loopback, port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}
