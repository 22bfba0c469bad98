//go:build linux

package procs

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
)

// Signal sends a signal to the target of stop, or to the main process if stop
// is nil, and returns the processes that got it.
func (c Container) Signal(stop *plan.Stop, signal unix.Signal) ([]Process, error) {
	table, err := c.Scan()
	if err != nil {
		return nil, err
	}
	stop = cmp.Or(stop, &plan.Stop{Target: plan.TargetMain})
	targets, err := table.Select(stop.Target, stop.Match)
	if err != nil {
		return nil, err
	}
	return Send(targets, signal)
}

// Send signals processes and returns those that got it. It fails only if none did.
func Send(targets []Process, signal unix.Signal) ([]Process, error) {
	var sent []Process
	var failure error
	for _, p := range targets {
		if p.PID == 1 && (signal == unix.SIGKILL || signal == unix.SIGSTOP) {
			// The kernel would report success.
			failure = fmt.Errorf("the kernel drops %s for process 1; set stop.mode: Supervisor", SignalName(signal))
			continue
		}
		switch err := unix.Kill(p.PID, signal); {
		case err == nil:
			sent = append(sent, p)
		case errors.Is(err, unix.EPERM):
			failure = fmt.Errorf("%s runs as another user, and the container lacks the capability KILL", Names([]Process{p}))
		case failure == nil:
			failure = fmt.Errorf("signalling %s: %w", Names([]Process{p}), err)
		}
	}
	if len(sent) == 0 {
		return nil, failure
	}
	return sent, nil
}

// Number is the number of a signal in a plan.
func Number(signal plan.Signal) unix.Signal { return unix.Signal(signal.Number()) }

// SignalName is a signal's usual name.
func SignalName(signal unix.Signal) string {
	return cmp.Or(unix.SignalName(signal), fmt.Sprintf("signal %d", int(signal)))
}

// Names lists the first few processes for a person to read.
func Names(processes []Process) string {
	const most = 4
	var names []string
	for _, p := range processes[:min(len(processes), most)] {
		names = append(names, fmt.Sprintf("%s (%d)", p.Program(), p.PID))
	}
	if len(processes) > most {
		names = append(names, fmt.Sprintf("%d more", len(processes)-most))
	}
	return cmp.Or(strings.Join(names, ", "), "no process")
}
