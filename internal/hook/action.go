package hook

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

const (
	firstBackoff = 2 * time.Second
	maxBackoff   = time.Minute
)

// state is how an attempt stands.
type state int

const (
	// lost means that the record shows the attempt and nothing else knows of it: we crashed.
	lost state = iota
	// unsent means that starting it failed in a way that may pass.
	unsent
	// starting means that its pod has yet to run.
	starting
	running
	succeeded
	failed
)

// outcome is what is known of an attempt.
type outcome struct {
	state    state
	message  string
	output   string
	exitCode *int32
}

func failure(format string, args ...any) outcome {
	return outcome{state: failed, message: fmt.Sprintf(format, args...)}
}

// inFlight reports whether an attempt has been stored and has no result yet.
func inFlight(a *v1alpha1.Action) bool {
	return a.Result == v1alpha1.ResultRunning && a.NextAttemptAt == nil && a.Deadline != nil
}

func overdue(a *v1alpha1.Action, now time.Time) bool {
	return a.Deadline != nil && !now.Before(a.Deadline.Time)
}

func timeoutOf(h v1alpha1.Hook) time.Duration { return h.Timeout.Or(v1alpha1.DefaultHookTimeout) }

func backoff(failures int32) time.Duration {
	return min(firstBackoff<<min(max(failures-1, 0), 10), maxBackoff)
}

// begin opens the next attempt. Time since it was due was spent in the queue or
// with the controller down, and is given back.
func begin(a *v1alpha1.Action, h v1alpha1.Hook, now time.Time) {
	switch {
	case a.Deadline == nil:
		a.Deadline = record.Instant(now.Add(timeoutOf(h)))
	case a.NextAttemptAt != nil && now.Sub(a.NextAttemptAt.Time) > time.Second:
		a.Deadline = record.Instant(a.Deadline.Add(now.Sub(a.NextAttemptAt.Time)))
	}
	if a.StartedAt == nil {
		a.StartedAt = record.Instant(now)
	}
	a.Result, a.NextAttemptAt = v1alpha1.ResultRunning, nil
	a.Attempts++
}

// settle applies what is known of the attempt in flight. A result counts even
// past the deadline, since it may have been waiting for us.
func settle(a *v1alpha1.Action, h v1alpha1.Hook, seen outcome, now time.Time) {
	if seen.message != "" {
		a.Message = clip(seen.message)
	}
	if seen.state >= succeeded || seen.output != "" {
		a.Output, a.ExitCode = seen.output, seen.exitCode
	}
	if seen.state == failed {
		a.Failures++
	}
	switch {
	case seen.state == succeeded:
		end(a, v1alpha1.ResultSucceeded, "", now)
	case seen.state == failed && a.Failures > ptr.Deref(h.Retries, v1alpha1.DefaultRetries):
		end(a, v1alpha1.ResultFailed, a.Message, now)
	case overdue(a, now):
		timeOut(a, h, now)
	case seen.state == failed:
		a.NextAttemptAt, a.Job = record.Instant(now.Add(backoff(a.Failures))), ""
	}
}

func timeOut(a *v1alpha1.Action, h v1alpha1.Hook, now time.Time) {
	why := a.Message
	if why == "" {
		why = "it was still running; raise its timeout or see its output"
	}
	end(a, v1alpha1.ResultTimedOut, fmt.Sprintf("timed out after %s: %s", timeoutOf(h), why), now)
}

func end(a *v1alpha1.Action, result v1alpha1.Result, message string, now time.Time) {
	a.Result, a.Message, a.FinishedAt = result, clip(message), record.Instant(now)
	a.Deadline, a.NextAttemptAt, a.Job = nil, nil, ""
}

// reopen gives a failed action a new timeout and new retries. Its attempts go
// on counting, so that no Job's name is used again.
func reopen(a *v1alpha1.Action) {
	a.Result, a.Failures, a.FinishedAt, a.Message, a.Retry = v1alpha1.ResultPending, 0, nil, "", ""
}

// asksRetry reports whether the retry annotation has changed since a hook failed.
func asksRetry(annotation, atFailure string) bool {
	return annotation != "" && clip(annotation) != atFailure
}

// excluded says why the hook does not run for this notice, or returns "".
func excluded(h v1alpha1.Hook, n notice.Notice) string {
	return record.When(h.When).Excludes(n.Reason, n.Intention)
}

// Owed reports whether any of the hooks runs for this notice.
func Owed(hooks []v1alpha1.Hook, n notice.Notice) bool {
	return slices.ContainsFunc(hooks, func(h v1alpha1.Hook) bool { return excluded(h, n) == "" })
}

// Abandon marks every open hook of the record as skipped. Once that is stored,
// [Runner.Sweep] stops them.
func Abandon(rec *v1alpha1.Termination, why string, now time.Time) {
	for i := range rec.Status.Actions {
		if a := &rec.Status.Actions[i]; isHook(a.Stage) && a.Result.Open() {
			end(a, v1alpha1.ResultSkipped, why, now)
		}
	}
	for i := range rec.Status.Nodes {
		rec.Status.Nodes[i].Skipped += remaining(&rec.Status.Nodes[i])
	}
}

// Skip records that those of the hooks which have not ended do not run.
func Skip(rec *v1alpha1.Termination, stage v1alpha1.Stage, hooks []v1alpha1.Hook, why string, now time.Time) {
	for _, h := range hooks {
		if progressOf(rec, stage, h.Name) == nil {
			actionOf(rec, stage, h.Name)
		}
	}
	Abandon(rec, why, now)
}

func isHook(stage v1alpha1.Stage) bool {
	return stage == v1alpha1.StageCleanup || stage == v1alpha1.StageBefore || stage == v1alpha1.StageAfter
}

// actionOf returns the one action of a hook, adding it if need be. The pointer
// is good until the next action is added.
func actionOf(rec *v1alpha1.Termination, stage v1alpha1.Stage, name string) *v1alpha1.Action {
	i := slices.IndexFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Stage == stage && a.Name == name })
	if i < 0 {
		i = len(rec.Status.Actions)
		rec.Status.Actions = append(rec.Status.Actions, v1alpha1.Action{Name: name, Stage: stage, Result: v1alpha1.ResultPending})
	}
	return &rec.Status.Actions[i]
}
