package app

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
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
