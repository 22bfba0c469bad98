// Package await is the driver of hooks that start nothing, and only wait until something holds.
package await

import (
	"context"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
)

// Driver asks [driver.Task.Wait] once a second. It remembers nothing, so a crash loses nothing.
type Driver struct{}

// Obstacle implements [driver.Driver].
func (Driver) Obstacle(context.Context, driver.Task, driver.State) (*driver.Obstacle, error) {
	return nil, nil
}

// Reserve implements [driver.Driver].
func (Driver) Reserve(context.Context, driver.Task, *v1alpha1.Action, time.Time) (granted bool, err error) {
	return true, nil
}

// Start implements [driver.Driver].
func (Driver) Start(_ context.Context, t driver.Task, _ *v1alpha1.Action) { t.Wake() }

// Observe implements [driver.Driver]. A look that fails is part of the wait, so that the timeout still ends it.
func (Driver) Observe(ctx context.Context, t driver.Task, _ *v1alpha1.Action, _ time.Time) (driver.Outcome, error) {
	switch awaited, err := t.Wait(ctx); {
	case err != nil:
		return driver.Outcome{State: driver.Running, Message: err.Error()}, nil
	case awaited != "":
		return driver.Outcome{State: driver.Running, Message: awaited}, nil
	}
	return driver.Outcome{State: driver.Succeeded}, nil
}

// RecheckIn implements [driver.Driver].
func (Driver) RecheckIn(driver.State) time.Duration { return time.Second }
