//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/child"
	"postlude.dev/postlude/internal/agent/noticeclient"
	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
)

// finish makes the last report and, in Hook mode, carries out the stop. The
// kubelet holds its own signal back while the preStop hook runs, but a hook that is alive
// when process 1 exits is killed and counts as failed. Where that may happen and
// the runtime allows, another process keeps the hook's output open and does both.
func (h *preStopHook) finish(ctx context.Context) {
	mayExit := h.stopsInHook() || (h.plan.OwnHook != nil && h.client != nil)
	if mayExit && h.session.WaitsForOutput() {
		err := handOver(h.session)
		if err == nil {
			return
		}
		warn(err)
	}
	h.reportAndStop(ctx)
}

func (a *agent) stopsInHook() bool { return a.plan.Stop != nil && !a.isFirstProcess() }

func (h *preStopHook) reportAndStop(ctx context.Context) {
	if h.stopsInHook() && h.session.Result(plan.StageStop, plan.StopName).Outcome == plan.Pending {
		h.report.Set(runningResult(plan.StageStop, plan.StopName))
		h.publishFinalResults(h.session, h.report)
	}
	h.diagnose()
	h.report.Flush() // The request may end the container at once, and this process with it.
	if h.stopsInHook() {
		h.stopAndWait(ctx, h.session, h.report)
	}
}

// handOver starts the waiting process. Its input ends only when this process
// does, so that it cannot end the container before the preStop hook has its exit code.
func handOver(s session.Session) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	var pipe [2]int // Plain descriptors: no finalizer may close the writing end.
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return fmt.Errorf("making a pipe: %w", err)
	}
	input := os.NewFile(uintptr(pipe[0]), "session")
	if err := errors.Join(child.Detach(commandStop, input, os.Stdout), input.Close()); err != nil {
		return err
	}
	for len(data) > 0 {
		n, err := unix.Write(pipe[1], data)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("handing the stop over: %w", err)
		}
		data = data[max(n, 0):]
	}
	return nil
}

// finishAfterHook is the process that handOver starts.
func (a *agent) finishAfterHook(ctx context.Context) error {
	data, err := io.ReadAll(os.Stdin)
	if err != nil {
		return fmt.Errorf("waiting for the hook: %w", err)
	}
	var s session.Session
	if err := json.Unmarshal(data, &s); err != nil {
		return fmt.Errorf("reading the hook's session: %w", err)
	}
	a.connect()
	h := preStopHook{agent: a, session: s, report: a.reporter(s)}
	h.reportAndStop(ctx)
	return nil
}

// stopAndWait usually does not return: it is killed along with the container.
func (a *agent) stopAndWait(ctx context.Context, s session.Session, report *noticeclient.Reporter) {
	defer a.acquireLock(ctx, podfs.StopLock, s.Notice.Deadline)()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !s.GraceAssumed { // The kubelet signals at the real deadline, whether or not we still wait.
		time.AfterFunc(time.Until(s.Notice.Deadline), cancel)
	}
	exited := a.watchMain(ctx)

	stopper := a.newStopper(s, report, unix.SIGTERM)
	go stopper.escalate(ctx)
	go stopper.diagnoseBefore(ctx, s.Notice.Deadline)
	if stopper.request(ctx) {
		select {
		case <-exited:
			return
		case <-ctx.Done():
		}
	}
	report.Flush()
}

// awaitMainExit is all that the process which holds the liveness lock does.
func (a *agent) awaitMainExit(ctx context.Context) {
	<-a.watchMain(ctx)
}

// watchMain returns a channel that is closed when the main process has exited.
// That shows only under a shared PID namespace: otherwise the kernel kills us first.
func (a *agent) watchMain(ctx context.Context) <-chan struct{} {
	exited := make(chan struct{})
	if !a.plan.SharedPID {
		return exited
	}
	table, err := a.container.Scan()
	if err != nil {
		return exited
	}
	go func() {
		for table.Main != nil && table.Main.IsRunning(a.container.Proc) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(podfs.PollInterval):
			}
		}
		close(exited)
	}()
	return exited
}
