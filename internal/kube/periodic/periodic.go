// Package periodic repeats work that no controller's queue drives.
package periodic

import (
	"cmp"
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube"
)

// ErrNotYet asks for another try, and is not logged.
var ErrNotYet = errors.New("not yet")

// Loop calls Sync at once, then after each pause and whenever Wake receives.
type Loop struct {
	Sync func(context.Context) error
	// Period is the pause after a success. Without it, the loop waits for Wake, or ends if that is nil.
	Period time.Duration
	// RetryAfter is the pause after a failure. It defaults to Period.
	RetryAfter time.Duration
	Wake       <-chan struct{}
	// Failure is logged with an error, unless that repeats the last one or is a lost race.
	Failure string
}

// Start runs the loop until it or ctx ends. With it, a manager can run the loop.
func (l Loop) Start(ctx context.Context) error {
	for lastError := ""; ; {
		var again <-chan time.Time
		switch err := l.Sync(ctx); {
		case err != nil:
			if err.Error() != lastError && ctx.Err() == nil && !kube.IsStale(err) && !errors.Is(err, ErrNotYet) {
				log.FromContext(ctx).Error(err, l.Failure)
			}
			lastError, again = err.Error(), time.After(cmp.Or(l.RetryAfter, l.Period))
		case l.Period > 0:
			lastError, again = "", time.After(l.Period)
		case l.Wake == nil:
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.Wake:
		case <-again:
		}
	}
}
