package cluster

import (
	"context"
	"strings"
	"sync"
)

// warnings passes each of the API server's warnings on once.
type warnings struct {
	warn func(string)
	mu   sync.Mutex
	seen map[string]bool
}

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A search through every kind meets deprecated ones, which the user did not ask for.
	if !w.seen[text] && !strings.Contains(text, " is deprecated") {
		w.seen[text] = true
		w.warn(text)
	}
}
