package app

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestDrainingAnswersOnAnOpenConnectionAndThenEndsIt(t *testing.T) {
	t.Parallel()
	stopping := make(chan struct{})
	server := httptest.NewServer(draining(stopping, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
	})))
	defer server.Close()
	connection := func() string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil)
		if err != nil {
			t.Fatal(err)
		}
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		address, err := io.ReadAll(response.Body)
		if err != nil {
			t.Fatal(err)
		}
		return string(address)
	}

	first := connection()
	close(stopping)
	if connection() != first {
		t.Error("a connection was closed without a word to its client")
	}
	if connection() == first {
		t.Error("a client kept its connection to a server that is stopping")
	}
}

// pipes is a listener whose connections are in memory, so that their deadlines follow a fake clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.UnixAddr{} }

func TestWebhooksKeepAnUnusedConnectionForAsLongAsTheAPIServerDoes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const apiServerKeepsFor = 90 * time.Second
		server, listener := webhookServer(http.NotFoundHandler()), make(pipes)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		conn, accepted := net.Pipe()
		listener <- accepted

		for _, request := range []string{"first", "second"} {
			time.Sleep(apiServerKeepsFor)
			if _, err := io.WriteString(conn, "HEAD / HTTP/1.1\r\nHost: postlude\r\n\r\n"); err != nil {
				t.Fatalf("sending the %s request: %v", request, err)
			}
			response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
			if err != nil {
				t.Fatalf("the %s request: %v", request, err)
			}
			_ = response.Body.Close()
		}
	})
}
