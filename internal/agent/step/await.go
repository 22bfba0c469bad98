//go:build linux

package step

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/quiet"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
)

func (r Runner) awaitQuiet(ctx context.Context, spec plan.AwaitQuiet, result *plan.Result) error {
	if spec.Port == 0 {
		return noSuchPort(spec.PortName)
	}
	traffic, err := quiet.Await(ctx, r.Container.Proc, spec)
	seen := "no client connected"
	if traffic.Clients > 0 {
		seen = fmt.Sprintf("client connections: %d, the last after %s", traffic.Clients, rounded(traffic.LastClient))
	}
	switch {
	case errors.Is(err, quiet.ErrNoListener):
		result.Outcome, result.Message = plan.Skipped, err.Error()
	case err != nil:
		return err
	case traffic.Quiet:
		result.Message = fmt.Sprintf("port %d was quiet after %s (%s)", spec.Port, rounded(traffic.Waited), seen)
	default:
		result.Outcome = plan.TimedOut
		result.Message = fmt.Sprintf("port %d was not quiet within its max of %s (%s; %d not yet accepted); raise max, or find what still connects",
			spec.Port, spec.Max, seen, traffic.Queued)
	}
	return nil
}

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
