package hook

import (
	"context"
	"maps"
	"sync"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
)

// attempts is what this process knows of the attempts that it started. A result
// stays until the record that holds it is stored, so a failed write loses nothing.
type attempts struct {
	mu    sync.Mutex
	byRun map[runKey]map[attemptKey]*attempt
}

type attemptKey struct {
	actionKey
	number int32
}

func attemptKeyOf(a *v1alpha1.Action) attemptKey { return attemptKey{actionKeyOf(a), a.Attempts} }

type attempt struct {
	outcome outcome
	// cancel ends an HTTP call, and is nil for a Job.
	cancel  context.CancelFunc
	touched time.Time
}

func newAttempts() *attempts { return &attempts{byRun: map[runKey]map[attemptKey]*attempt{}} }

// put remembers an attempt, and returns the function that updates its outcome.
func (s *attempts) put(run runKey, key attemptKey, entry attempt) (report func(outcome)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byRun[run] == nil {
		s.byRun[run] = map[attemptKey]*attempt{}
	}
	s.byRun[run][key] = &entry
	return func(o outcome) {
		s.mu.Lock()
		defer s.mu.Unlock()
		entry.outcome = o
	}
}

// get returns the attempt's outcome, whose state is lost if it is unknown.
func (s *attempts) get(run runKey, key attemptKey, now time.Time) outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.byRun[run][key]
	if entry == nil {
		return outcome{state: lost}
	}
	entry.touched = now
	return entry.outcome
}

// retain cancels and forgets the run's other attempts.
func (s *attempts) retain(run runKey, keep map[attemptKey]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(run, func(key attemptKey, _ *attempt) bool { return !keep[key] })
}

// expire cancels and forgets the attempts that nobody has asked about since then.
func (s *attempts) expire(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for run := range s.byRun {
		s.drop(run, func(_ attemptKey, entry *attempt) bool { return entry.touched.Before(since) })
	}
}

func (s *attempts) drop(run runKey, unwanted func(attemptKey, *attempt) bool) {
	maps.DeleteFunc(s.byRun[run], func(key attemptKey, entry *attempt) bool {
		if !unwanted(key, entry) {
			return false
		}
		if entry.cancel != nil {
			entry.cancel()
		}
		return true
	})
	if len(s.byRun[run]) == 0 {
		delete(s.byRun, run)
	}
}
