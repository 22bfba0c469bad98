//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/noticeclient"
	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/procs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
)

// diagnosisLead is how long before the kill the diagnosis is refreshed.
const diagnosisLead = 1500 * time.Millisecond

const usualSignalInstead = "; the container gets its usual stop signal instead"

// progress is kept on disk, so that a second preStop hook repeats no signal: many
// programs take a second request to stop as an order to drop their work.
type progress struct {
	RequestedAt time.Time `json:"requestedAt"`
	Escalated   int       `json:"escalated,omitempty"`
}

// stopper asks a container to stop and sends the further signals, in Hook and in Supervisor mode.
type stopper struct {
	*agent
	session session.Session
	report  *noticeclient.Reporter
	signal  unix.Signal
	// resumed says that an earlier preStop hook has made the request.
	resumed bool

	mu       sync.Mutex
	progress progress
	result   plan.Result
	asked    []procs.Process
}

// requestSignal is the policy's stop signal, or else the given one.
func (a *agent) requestSignal(otherwise unix.Signal) unix.Signal {
	if a.plan.Stop == nil {
		return otherwise
	}
	return cmp.Or(procs.Number(a.plan.Stop.Signal), otherwise)
}

// wasAskedToStop reports whether an earlier preStop hook has made the request.
func (a *agent) wasAskedToStop() bool {
	_, found := podfs.Load[progress](a.files, podfs.Progress)
	return found
}

func (a *agent) newStopper(s session.Session, report *noticeclient.Reporter, otherwise unix.Signal) *stopper {
	st := &stopper{agent: a, session: s, report: report, signal: a.requestSignal(otherwise), result: runningResult(plan.StageStop, plan.StopName)}
	if st.progress, st.resumed = podfs.Load[progress](a.files, podfs.Progress); st.resumed {
		st.result.StartedAt = st.progress.RequestedAt
	} else {
		st.progress.RequestedAt = st.result.StartedAt
		warn(podfs.Save(a.files, podfs.Progress, st.progress))
	}
	return st
}

// request asks the container once to stop. If that cannot be done there is nothing to wait for, and
// the caller lets the container have its usual signal.
func (st *stopper) request(ctx context.Context) (made bool) {
	if st.resumed {
		return true
	}
	var outcome plan.Result
	if command := st.plan.Stop.Exec; command != nil {
		runner := st.runner(st.session)
		runner.OpenEnded = st.session.GraceAssumed
		outcome = runner.Run(ctx, plan.Step{Exec: command}, runningResult(plan.StageStop, plan.StopName), st.session.Notice.Deadline)
	} else {
		outcome = st.sendRequest()
	}
	if outcome.Outcome == plan.TimedOut { // The command was still waiting for the exit, which is no fault.
		outcome.Message = ""
	}
	failed := outcome.Outcome == plan.Failed
	st.update(func(result *plan.Result) {
		result.ExitCode, result.Output, result.Message = outcome.ExitCode, outcome.Output, outcome.Message
		if failed {
			result.Outcome, result.FinishedAt = plan.Failed, time.Now()
			result.Message += usualSignalInstead
		}
	})
	if failed {
		warn(st.files.Remove(podfs.Progress))
	}
	return !failed
}

func (st *stopper) sendRequest() plan.Result {
	st.mu.Lock() // A supervisor must see who was asked before it sees them orphaned.
	defer st.mu.Unlock()
	sent, err := st.container.Signal(st.plan.Stop, st.signal)
	if err != nil {
		return plan.Result{Outcome: plan.Failed, Message: fmt.Sprintf("cannot send %s: %v", procs.SignalName(st.signal), err)}
	}
	st.asked = append(st.asked, sent...)
	message := fmt.Sprintf("sent %s to %s", procs.SignalName(st.signal), procs.Names(sent))
	// Bash ignores SIGQUIT. Once it has gone, the supervisor asks what it leaves behind.
	if command := sent[0]; len(sent) == 1 && command.PID == st.container.Main && command.IsShell() &&
		command.Handling(st.container.Proc, st.signal) == procs.Ignored {
		_, _ = procs.Send(sent, unix.SIGTERM) // It may just have exited.
		message += ", a shell that ignores it, and then SIGTERM"
	}
	return plan.Result{Message: message}
}

// signalOnce sends the stop signal to those of the processes that have not had it.
func (st *stopper) signalOnce(processes []procs.Process) {
	st.mu.Lock()
	defer st.mu.Unlock()
	fresh := slices.DeleteFunc(slices.Clone(processes), func(p procs.Process) bool {
		return slices.ContainsFunc(st.asked, func(q procs.Process) bool { return p.PID == q.PID && p.Started == q.Started })
	})
	_, _ = procs.Send(fresh, st.signal) // One that cannot be signalled is waited for all the same.
	st.asked = append(st.asked, fresh...)
}

// escalate sends the further signals as they fall due, until ctx ends.
func (st *stopper) escalate(ctx context.Context) {
	due := slices.SortedStableFunc(slices.Values(st.plan.Stop.Escalate), func(a, b plan.Escalation) int {
		return cmp.Compare(a.After, b.After)
	})
	for i, next := range due {
		if i < st.progress.Escalated {
			continue
		}
		if !sleepUntil(ctx, st.progress.RequestedAt.Add(next.After)) {
			return
		}
		st.progress.Escalated = i + 1
		warn(podfs.Save(st.files, podfs.Progress, st.progress))
		st.note(fmt.Sprintf("escalated to %s after %s", next.Signal, next.After))
		st.report.Flush()
		if err := st.sendFurther(procs.Number(next.Signal)); err != nil {
			st.note(err.Error())
		}
	}
}

// sendFurther signals the target, or what a supervised command has left behind.
func (st *stopper) sendFurther(signal unix.Signal) error {
	if left, commandExited := st.leftBehind(); commandExited {
		_, err := procs.Send(left, signal)
		return err
	}
	_, err := st.container.Signal(st.plan.Stop, signal)
	return err
}

// leftBehind lists the processes that a supervisor has adopted, once its command has exited.
func (a *agent) leftBehind() (left []procs.Process, commandExited bool) {
	if a.container.Main == 0 {
		return nil, false
	}
	table, err := a.container.Scan()
	if err != nil || table.Main != nil {
		return nil, false
	}
	return table.ChildrenOf(a.container.Self), true
}

func (st *stopper) diagnoseBefore(ctx context.Context, kill time.Time) {
	if st.client != nil && sleepUntil(ctx, kill.Add(-diagnosisLead)) {
		st.report.Diagnose(st.diagnosis(st.session, st.signal))
	}
}

func (st *stopper) note(text string) {
	st.update(func(result *plan.Result) { appendMessage(result, text) })
}

func (st *stopper) update(change func(*plan.Result)) {
	st.mu.Lock()
	defer st.mu.Unlock()
	change(&st.result)
	st.report.Set(st.result)
	st.publishFinalResults(st.session, st.report)
}

func appendMessage(result *plan.Result, text string) {
	if result.Message != "" {
		result.Message += "; "
	}
	result.Message += text
}

// sleepUntil returns false if ctx ends first.
func sleepUntil(ctx context.Context, t time.Time) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(time.Until(t)):
		return true
	}
}
