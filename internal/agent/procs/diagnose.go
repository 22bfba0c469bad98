//go:build linux

package procs

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
)

const needsLonger = "raise terminationGracePeriodSeconds, or name the signal that it stops on in stop.signal"

// Diagnose names the likely cause and the remedy, should the container not stop
// on this signal. stop is nil where the kubelet sends it.
func (c Container) Diagnose(stop *plan.Stop, signal unix.Signal) string {
	table, err := c.Scan()
	if err != nil || len(table.All) == 0 {
		return ""
	}
	if stop == nil {
		stop = &plan.Stop{Target: plan.TargetMain}
	}
	return diagnose(table, *stop, SignalName(signal), func(p Process) Handling { return p.Handling(c.Proc, signal) })
}

func diagnose(table Table, stop plan.Stop, signal string, handling func(Process) Handling) string {
	if i := slices.IndexFunc(table.All, func(p Process) bool { return p.State == 'T' }); i >= 0 {
		return fmt.Sprintf("%s is suspended and acts on no signal; do not send it SIGSTOP, or a SIGTSTP that it does not handle", Names(table.All[i:i+1]))
	}
	if table.Main == nil {
		return fmt.Sprintf("the command exited, but %s kept running after %s; %s", Names(table.All), signal, needsLonger)
	}
	main := *table.Main
	who := "the main process"
	if main.PID == 1 {
		who = "process 1"
	}
	children := table.ChildrenOf(main.PID)
	if stop.Target == plan.TargetProgram && !isLauncher(main) {
		stop.Target = plan.TargetMain
	}
	reachesMain := stop.Exec == nil && (stop.Target == plan.TargetMain || stop.Target == plan.TargetAll)
	switch {
	case main.IsShell() && stop.Exec == nil && stop.Target == plan.TargetMain && len(children) > 0:
		if handling(main) == Handled {
			return fmt.Sprintf("%s is a shell that catches %s, and may not have passed the signal on to %s; "+
				"start the program with exec, or set stop.target: Program", who, signal, Names(children))
		}
		return fmt.Sprintf("%s is a shell that did not pass the signal on to %s; "+
			"start the program with exec, or set stop.target: Program or stop.mode: Supervisor", who, Names(children))
	case reachesMain && handling(main) == Ignored:
		return fmt.Sprintf("%s, %s, ignores %s; name the signal that it stops on in stop.signal", who, main.Program(), signal)
	case reachesMain && handling(main) == Default && main.PID == 1:
		return fmt.Sprintf("process 1, %s, has no handler for %s, so the kernel drops the signal; "+
			"handle it, name another in stop.signal, or set stop.mode: Supervisor", main.Program(), signal)
	case main.IsShell() && !reachesMain:
		return fmt.Sprintf("%s is a shell that was still running, with %s; if it loops, set stop.mode: Supervisor and stop.target: Main, "+
			"and otherwise raise terminationGracePeriodSeconds", who, Names(children))
	case stop.Exec == nil && stop.Target == plan.TargetChildren && !isLauncher(main):
		return fmt.Sprintf("%s, %s, kept running, and only its children were sent %s; if it is the application, set stop.target: Program, "+
			"and otherwise raise terminationGracePeriodSeconds", who, main.Program(), signal)
	case stop.Exec != nil:
		return fmt.Sprintf("%s, %s, kept running after stop.exec; raise terminationGracePeriodSeconds, or add stop.escalate", who, main.Program())
	}
	return fmt.Sprintf("%s, %s, kept running after %s; %s", who, main.Program(), signal, needsLonger)
}

// IsShell goes by the program's name.
func (p Process) IsShell() bool {
	return slices.Contains([]string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}, p.Program())
}

// isLauncher is true of a process that is there only to run another.
func isLauncher(p Process) bool { return p.IsShell() || isInit(p) }

func isInit(p Process) bool {
	return slices.Contains([]string{"tini", "tini-static", "dumb-init", "docker-init", "catatonit"}, p.Program())
}
