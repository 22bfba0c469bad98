package teardown

import (
	"sync"
	"time"

	"postlude.dev/postlude/internal/kube/metawatch"
)

// memory lasts from one pass to the next. Losing it only repeats what is safe to repeat.
type memory struct {
	// cascaded is when we last deleted the target in the foreground, and refusal is why that failed.
	cascaded time.Time
	refusal  error
}

// memories holds one for each target that is being torn down.
type memories struct {
	mu       sync.Mutex
	byTarget map[metawatch.Ref]*memory
}

func (m *memories) of(target metawatch.Ref) *memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byTarget == nil {
		m.byTarget = map[metawatch.Ref]*memory{}
	}
	if m.byTarget[target] == nil {
		m.byTarget[target] = &memory{}
	}
	return m.byTarget[target]
}

func (m *memories) drop(target metawatch.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byTarget, target)
}
