package webhookconfig

import (
	"context"
	"crypto/hmac"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

// catchUp is how long a call waits before it is refused, in case the API server has seen a change before this replica has.
const catchUp = time.Second

// gate knows which paths are answered.
type gate struct {
	clock clock.PassiveClock

	mu  sync.RWMutex
	key []byte
	// called holds the paths of each kind of configuration, as it was last read.
	called map[string][]path
	failed map[string]serial
}

func (g *gate) update(kind string, called []path, key []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.called[kind], g.key = called, key
}

// admits returns the kind of configuration that calls the path, if any does.
func (g *gate) admits(text string) (kind string, ok bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	asked := parsePath(text)
	if asked.current != unsigned && !hmac.Equal([]byte(text), []byte(asked.signed(g.key))) {
		return "", false
	}
	for kind, called := range g.called {
		if slices.ContainsFunc(called, func(p path) bool { return p.handler == asked.handler && p.admits(asked.current, g.clock.Now()) }) {
			return kind, true
		}
	}
	return "", false
}

// Unsigned reports whether the chart's own paths are being called, as they are for as long as a replica of a release without signed ones exists.
func (g *gate) Unsigned() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, called := range g.called {
		if slices.ContainsFunc(called, func(p path) bool { return p.current == unsigned }) {
			return true
		}
	}
	return false
}

func (g *gate) noteFailure(kind string, s serial) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failed[kind] = max(g.failed[kind], s)
}

func (g *gate) lastFailure(kind string) serial {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.failed[kind]
}

// Guard passes on only the calls that the configurations ask for. It takes the
// secret out of the request, so next sees the chart's path and cannot log any other.
func (g *gate) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var kind string
		err := wait.PollUntilContextTimeout(r.Context(), catchUp/20, catchUp, true, func(context.Context) (ok bool, _ error) {
			kind, ok = g.admits(r.URL.Path)
			return ok, nil
		})
		if err != nil {
			http.Error(w, "only the API server may call Postlude's webhooks, at the paths in their configurations", http.StatusForbidden)
			return
		}
		asked, inner := parsePath(r.URL.Path), r.Clone(r.Context())
		inner.URL.Path, inner.URL.RawPath, inner.RequestURI = asked.handler, "", asked.handler
		next.ServeHTTP(w, inner)
		if r.Context().Err() != nil { // The API server has given up, and has printed the path in its error.
			g.noteFailure(kind, asked.current)
		}
	})
}
