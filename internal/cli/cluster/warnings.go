package cluster

import (
	"context"
	"strings"
	"sync"
)

// warnings passes each of the API server's warnings on once.
type warnings struct {
	warn func(string)
	seen sync.Map
}

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	// A search through every kind meets deprecated ones, which the user did not ask for.
	if _, seen := w.seen.LoadOrStore(text, true); !seen && !strings.Contains(text, " is deprecated") {
		w.warn(text)
	}
}
