//go:build linux

package step

import (
	"context"
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
)

func (r Runner) awaitExit(ctx context.Context, spec plan.AwaitExit, result *plan.Result) error {
	if spec.Unfit != "" {
		result.Outcome, result.Message = plan.Skipped, spec.Unfit
		return nil
	}
	peer, peerDelay := r.Files.Of(spec.Container), session.MaxPeerDelay
	if r.Session.Answered && !slices.Contains(r.Session.Running, spec.Container) {
		peerDelay = 0
	}
	for stopping := false; ; {
		// The marker is read first, since it is written after the lock is taken.
		stopping = stopping || peer.WrittenSince(podfs.Stopping, r.Session.PeersSince())
		alive := peer.IsAlive()
		// Under Unknown this may be a restart, which a peer would outlive.
		stopping = stopping || (alive && !r.Session.IsUnknown())
		switch {
		case stopping && !alive:
			result.Message = fmt.Sprintf("%s exited after %s", spec.Container, rounded(time.Since(result.StartedAt)))
			return nil
		case !stopping && time.Since(r.Session.Started) >= peerDelay:
			result.Outcome, result.Message = plan.Skipped, spec.Container+" is not running, or is not being stopped"
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(podfs.PollInterval):
		}
	}
}
