// Package periodic repeats work that every replica does, and that no controller's queue drives.
package periodic

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube"
)

const period = 10 * time.Second

// Loop calls Sync every ten seconds, after RetryAfter if it failed, and whenever Wake receives.
type Loop struct {
	Sync       func(context.Context) error
	RetryAfter time.Duration
	Wake       <-chan struct{}
	// Failure is logged with an error, unless that repeats the last one, is a lost race or is Expected.
	Failure  string
	Expected error
}

// Run returns when ctx ends.
func (l Loop) Run(ctx context.Context) error {
	var lastError string
	for {
		pause := period
		if err := l.Sync(ctx); err != nil && ctx.Err() == nil {
			if err.Error() != lastError && !kube.IsStale(err) && !errors.Is(err, l.Expected) {
				log.FromContext(ctx).Error(err, l.Failure)
			}
			lastError, pause = err.Error(), l.RetryAfter
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.Wake:
		case <-time.After(pause):
		}
	}
}
