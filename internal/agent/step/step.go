//go:build linux

// Package step runs one action inside a container and says how it went.
package step

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"postlude.dev/postlude/internal/agent/child"
	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/procs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// The pause between two attempts doubles from the first to the longest.
const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 2 * time.Second
)

// Runner runs the actions of one stop.
type Runner struct {
	Session   session.Session
	Stop      *plan.Stop
	Files     podfs.Files
	Container procs.Container
	Children  *child.Reaper
	PodIP     string

	// AsKubelet runs an http action the way the kubelet runs a container's own preStop hook.
	AsKubelet bool
	// OpenEnded leaves it to the kubelet to end an action that has no timeout of its own.
	OpenEnded bool
	// Mirror, if set, gets a command's whole output as it comes.
	Mirror io.Writer
	// OnPipeLeftOpen is as in [child.Job].
	OnPipeLeftOpen func(pipe *os.File)
}

// Run runs a step until its timeout or end, whichever comes first. It returns
// running, the step's result so far, with the outcome filled in.
func (r Runner) Run(ctx context.Context, step plan.Step, running plan.Result, end time.Time) plan.Result {
	remedy := "the grace period left it no more; raise terminationGracePeriodSeconds"
	if limit := running.StartedAt.Add(step.Timeout); step.Timeout > 0 && (limit.Before(end) || r.OpenEnded) {
		end, remedy = limit, "raise its timeout if it needs longer"
	}
	if step.Timeout > 0 || !r.OpenEnded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, end)
		defer cancel()
	}
	n := r.Session.Notice
	n.Deadline = end

	result, err := r.actWithRetries(ctx, step, n, running)
	switch {
	case err != nil && ctx.Err() != nil:
		if result.Message != "" { // It says how far the action came.
			result.Message = " (" + result.Message + ")"
		}
		result.Outcome = plan.TimedOut
		result.Message = fmt.Sprintf("timed out after %s%s; %s", rounded(end.Sub(running.StartedAt)), result.Message, remedy)
	case err != nil:
		result.Outcome, result.Message = plan.Failed, err.Error()
	}
	result.Message = notice.CleanMessage(result.Message)
	result.FinishedAt = time.Now()
	return result
}

// actWithRetries returns the result of the last attempt.
func (r Runner) actWithRetries(ctx context.Context, step plan.Step, n notice.Notice, running plan.Result) (plan.Result, error) {
	for attempt, backoff := int32(1), firstBackoff; ; attempt, backoff = attempt+1, min(2*backoff, maxBackoff) {
		result := running
		result.Outcome = plan.Succeeded
		if attempt > 1 {
			result.Attempts = attempt
		}
		err := r.act(ctx, step, n, &result)
		if err == nil || ctx.Err() != nil || attempt > step.Retries {
			return result, err
		}
		// Waiting the timeout out would hide the failure, and cost later steps their time.
		if end, bounded := ctx.Deadline(); bounded && time.Until(end) < backoff+firstBackoff {
			return result, fmt.Errorf("%w; no time was left for another attempt", err)
		}
		time.Sleep(backoff)
	}
}

// act returns an error for a failure. It sets any other outcome but success in result.
func (r Runner) act(ctx context.Context, step plan.Step, n notice.Notice, result *plan.Result) error {
	switch {
	case step.Exec != nil:
		return r.exec(ctx, *step.Exec, n, result)
	case step.HTTP != nil:
		return r.request(ctx, *step.HTTP, n, result)
	case step.Sleep != nil:
		if end, bounded := ctx.Deadline(); bounded && result.StartedAt.Add(*step.Sleep).After(end) {
			<-ctx.Done()
			return ctx.Err()
		}
		time.Sleep(*step.Sleep) // Racing the context would time out a sleep as long as its timeout.
		return nil
	case step.Signal != nil:
		return r.signal(step.Signal.Signal, result)
	case step.AwaitQuiet != nil:
		return r.awaitQuiet(ctx, *step.AwaitQuiet, result)
	case step.AwaitExit != nil:
		return r.awaitExit(ctx, *step.AwaitExit, result)
	}
	return errors.New("this pod's agent does not know the step's action; recreate the pod")
}

// Environ is the environment of an action's command.
func Environ(action plan.Exec, n notice.Notice, files podfs.Files) []string {
	env := append(n.Environ(), notice.EnvFile+"="+files.Path(podfs.Notice))
	if action.ReasonEnv != "" {
		env = append(env, action.ReasonEnv+"="+string(n.Reason))
	}
	return child.Environ(env...)
}

func (r Runner) exec(ctx context.Context, action plan.Exec, n notice.Notice, result *plan.Result) error {
	var tail plan.Tail
	job := child.Job{Command: action.Command, Env: Environ(action, n, r.Files), Output: &tail, OnPipeLeftOpen: r.OnPipeLeftOpen}
	if r.Mirror != nil {
		job.Output = io.MultiWriter(&tail, r.Mirror)
	}
	exit, err := r.Children.Run(ctx, job)
	result.Output = tail.String()
	if err != nil {
		if ctx.Err() == nil {
			result.ExitCode = new(int32(child.StartFailureCode(err)))
		}
		return err
	}
	result.ExitCode = new(int32(exit.Code()))
	if exit.Code() != 0 {
		return fmt.Errorf("%q %s", action.Command[0], exit)
	}
	return nil
}

func (r Runner) signal(signal plan.Signal, result *plan.Result) error {
	if signal.Number() == 0 {
		return fmt.Errorf("%q is not a signal", signal)
	}
	sent, err := r.Container.Signal(r.Stop, procs.Number(signal))
	if err != nil {
		return fmt.Errorf("cannot send %s: %w", signal, err)
	}
	result.Message = fmt.Sprintf("sent %s to %s", signal, procs.Names(sent))
	return nil
}

func noSuchPort(name string) error {
	return fmt.Errorf("no port is named %q; declare it under ports, or give its number", name)
}

func rounded(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }
