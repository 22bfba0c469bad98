package driver

import (
	"context"
	"maps"
	"sync"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
)

// Attempts is what this process knows of the attempts that it started. A result
// stays until the record that holds it is stored, so a failed write loses nothing.
type Attempts struct {
	mu    sync.Mutex
	byRun map[RunKey]map[AttemptKey]*attempt
}

// AttemptKey identifies an attempt within its record.
type AttemptKey struct {
	ActionKey
	number int32
}

// AttemptKeyOf returns the key of the action's latest attempt.
func AttemptKeyOf(a *v1alpha1.Action) AttemptKey { return AttemptKey{ActionKeyOf(a), a.Attempts} }

type attempt struct {
	latest  Outcome
	cancel  context.CancelFunc
	touched time.Time
}

// NewAttempts returns an empty set.
func NewAttempts() *Attempts { return &Attempts{byRun: map[RunKey]map[AttemptKey]*attempt{}} }

// Put remembers an attempt, and returns the function that updates its outcome.
// cancel, unless it is nil, is called when the attempt is forgotten.
func (s *Attempts) Put(run RunKey, key AttemptKey, o Outcome, cancel context.CancelFunc, now time.Time) (report func(Outcome)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byRun[run] == nil {
		s.byRun[run] = map[AttemptKey]*attempt{}
	}
	entry := &attempt{o, cancel, now}
	s.byRun[run][key] = entry
	return func(o Outcome) {
		s.mu.Lock()
		defer s.mu.Unlock()
		entry.latest = o
	}
}

// Get returns the attempt's outcome, whose state is Lost if it is unknown.
func (s *Attempts) Get(run RunKey, key AttemptKey, now time.Time) Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.byRun[run][key]
	if entry == nil {
		return Outcome{State: Lost}
	}
	entry.touched = now
	return entry.latest
}

// Retain cancels and forgets the run's other attempts.
func (s *Attempts) Retain(run RunKey, keep map[AttemptKey]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(run, func(key AttemptKey, _ *attempt) bool { return !keep[key] })
}

// Expire cancels and forgets the attempts that nobody has asked about since then.
func (s *Attempts) Expire(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for run := range s.byRun {
		s.drop(run, func(_ AttemptKey, entry *attempt) bool { return entry.touched.Before(since) })
	}
}

// Len counts the terminations that have an attempt in memory.
func (s *Attempts) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byRun)
}

func (s *Attempts) drop(run RunKey, unwanted func(AttemptKey, *attempt) bool) {
	maps.DeleteFunc(s.byRun[run], func(key AttemptKey, entry *attempt) bool {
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
