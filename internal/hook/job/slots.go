package job

import (
	"slices"
	"sync"
	"time"

	"postlude.dev/postlude/internal/hook/driver"
)

// slots caps the Jobs that run at once. One namespace takes at most half, the
// last quarter is for namespaces that have none, and a freed slot goes to the
// waiting namespace that has the fewest.
type slots struct {
	total, perNamespace int

	mu      sync.Mutex
	tickets map[driver.RunKey]map[driver.ActionKey]*ticket
	used    int
	usedBy  map[string]int
	queues  map[string][]*ticket
	issued  uint64
}

// ticket is an action's slot, or its place in the queue for one.
type ticket struct {
	namespace string
	number    uint64
	granted   bool
	wake      func()
	touched   time.Time
}

func newSlots(total int) *slots {
	return &slots{
		total: total, perNamespace: max(total/2, 1),
		tickets: map[driver.RunKey]map[driver.ActionKey]*ticket{}, usedBy: map[string]int{}, queues: map[string][]*ticket{},
	}
}

// request reports whether the action has a slot. If not, wake is called once it has.
func (s *slots) request(namespace string, run driver.RunKey, action driver.ActionKey, wake func(), now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, isNew := s.ticket(namespace, run, action, now)
	t.wake = wake
	if isNew && s.hasRoom(namespace) {
		s.grant(t)
	} else if isNew {
		s.queues[namespace] = append(s.queues[namespace], t)
	}
	return t.granted
}

// occupy counts a Job that exists, whatever the cap.
func (s *slots) occupy(namespace string, run driver.RunKey, action driver.ActionKey, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t, _ := s.ticket(namespace, run, action, now); !t.granted {
		s.dequeue(t)
		s.grant(t)
	}
}

func (s *slots) release(run driver.RunKey, action driver.ActionKey) {
	s.releaseWhere(&run, func(key driver.ActionKey, _ *ticket) bool { return key == action })
}

// retain releases the run's other tickets.
func (s *slots) retain(run driver.RunKey, keep map[driver.ActionKey]bool) {
	s.releaseWhere(&run, func(key driver.ActionKey, _ *ticket) bool { return !keep[key] })
}

// expire releases the tickets that nobody has asked about since then.
func (s *slots) expire(since time.Time) {
	s.releaseWhere(nil, func(_ driver.ActionKey, t *ticket) bool { return t.touched.Before(since) })
}

// releaseWhere looks at the tickets of one run, or of all if that is nil.
func (s *slots) releaseWhere(only *driver.RunKey, unwanted func(driver.ActionKey, *ticket) bool) {
	s.mu.Lock()
	if only != nil {
		s.drop(*only, unwanted)
	} else {
		for run := range s.tickets {
			s.drop(run, unwanted)
		}
	}
	var wakes []func()
	for t := s.next(); t != nil; t = s.next() {
		s.dequeue(t)
		s.grant(t)
		wakes = append(wakes, t.wake)
	}
	s.mu.Unlock()
	for _, wake := range wakes {
		wake()
	}
}

func (s *slots) drop(run driver.RunKey, unwanted func(driver.ActionKey, *ticket) bool) {
	for key, t := range s.tickets[run] {
		if !unwanted(key, t) {
			continue
		}
		delete(s.tickets[run], key)
		if !t.granted {
			s.dequeue(t)
			continue
		}
		s.used--
		if s.usedBy[t.namespace]--; s.usedBy[t.namespace] == 0 {
			delete(s.usedBy, t.namespace)
		}
	}
	if len(s.tickets[run]) == 0 {
		delete(s.tickets, run)
	}
}

func (s *slots) hasRoom(namespace string) bool {
	if used := s.usedBy[namespace]; used > 0 {
		return used < s.perNamespace && s.used < s.total-s.total/4
	}
	return s.used < s.total
}

// next returns the ticket that is owed a free slot, or nil.
func (s *slots) next() *ticket {
	var best *ticket
	for namespace, queue := range s.queues {
		used, head := s.usedBy[namespace], queue[0]
		if !s.hasRoom(namespace) {
			continue
		}
		if best == nil || used < s.usedBy[best.namespace] || (used == s.usedBy[best.namespace] && head.number < best.number) {
			best = head
		}
	}
	return best
}

func (s *slots) ticket(namespace string, run driver.RunKey, action driver.ActionKey, now time.Time) (t *ticket, isNew bool) {
	if t = s.tickets[run][action]; t == nil {
		if s.tickets[run] == nil {
			s.tickets[run] = map[driver.ActionKey]*ticket{}
		}
		s.issued++
		t, isNew = &ticket{namespace: namespace, number: s.issued}, true
		s.tickets[run][action] = t
	}
	t.touched = now
	return t, isNew
}

func (s *slots) grant(t *ticket) {
	t.granted = true
	s.used++
	s.usedBy[t.namespace]++
}

func (s *slots) dequeue(t *ticket) {
	s.queues[t.namespace] = slices.DeleteFunc(s.queues[t.namespace], func(queued *ticket) bool { return queued == t })
	if len(s.queues[t.namespace]) == 0 {
		delete(s.queues, t.namespace)
	}
}
