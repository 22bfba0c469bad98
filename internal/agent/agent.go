//go:build linux

// Package agent is the program that Postlude puts into pods. It runs as a
// container's preStop hook, and as the first process of a supervised or a
// deferred container. It needs no shell, no root and no writable root.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"postlude.dev/postlude/internal/agent/child"
	"postlude.dev/postlude/internal/agent/noticeclient"
	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/procs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/agent/step"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/version"
)

// The subcommands by which a preStop hook leaves work to a process that outlives it.
const (
	commandAnnounce = "announce"
	commandDrain    = "drain"
	commandStop     = "stop"
)

const usage = `Postlude injects this program into pods. It is not meant to be run by hand.

usage: postlude-agent install | try-install | prestop | supervise -- COMMAND... | defer -- COMMAND... | version
`

// Paths says where things are in a container.
type Paths struct {
	Agent, Install, RunDir, PodDir, Cgroups, TerminationLog string
}

// Main runs the subcommand in args, which excludes the program's name, and returns the exit code.
func Main(args []string, paths Paths) int {
	ctx, started := context.Background(), time.Now()
	if len(args) > 2 && args[1] == "--" {
		switch args[0] {
		case plan.CommandSupervise:
			return supervise(ctx, paths, args[2:])
		case plan.CommandDefer:
			warn(runDeferred(ctx, paths, args[2:]))
			return 0 // A podFailurePolicy would count any other code against the Job.
		}
	}
	if len(args) != 1 {
		args = []string{""}
	}
	var err error
	switch args[0] {
	case plan.CommandInstall:
		return install(paths, replacementWait)
	case plan.CommandTryInstall:
		return install(paths, 0)
	case plan.CommandPreStop:
		err = besideApplication(paths, func(a *agent) error { return a.preStop(ctx, started) })
	case commandStop:
		err = besideApplication(paths, func(a *agent) error { return a.finishAfterHook(ctx) })
	case commandAnnounce:
		err = besideApplication(paths, func(a *agent) error { a.awaitMainExit(ctx); return nil })
	case commandDrain:
		_, err = io.Copy(io.Discard, os.Stdin)
	case plan.CommandVersion:
		fmt.Println(version.Version)
	default:
		fmt.Fprint(os.Stderr, usage)
		return 2
	}
	if err != nil {
		warn(err)
		return 1
	}
	return 0
}

// warn reports a failure that must not keep a container from running or stopping.
func warn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "postlude-agent:", err)
	}
}

// agent is what every subcommand knows about its container.
type agent struct {
	plan      plan.Plan
	files     podfs.Files
	container procs.Container
	cgroups   fs.FS
	children  *child.Reaper
	// terminationLog is the default path of the container's termination message.
	terminationLog string
	// client is nil until connect is called, and where there is no endpoint or no memory for it.
	client *noticeclient.Client
}

// newAgent returns an agent with an empty plan along with any error.
func newAgent(paths Paths) (*agent, error) {
	p, err := plan.Decode(os.Getenv(plan.EnvPlan))
	if err != nil {
		err = fmt.Errorf("%s: %w", plan.EnvPlan, err)
	}
	return &agent{
		plan:      p,
		files:     podfs.Files{RunDir: paths.RunDir, PodDir: paths.PodDir, Container: p.Container},
		container: procs.Container{Proc: os.DirFS("/proc"), Self: os.Getpid(), Agent: os.Args[0], SharedPID: p.SharedPID},
		cgroups:   os.DirFS(paths.Cgroups),
		children:  child.NewReaper(),

		terminationLog: paths.TerminationLog,
	}, err
}

// besideApplication runs a subcommand that is not the container's first process.
func besideApplication(paths Paths, run func(*agent) error) error {
	surviveSignals()
	a, err := newAgent(paths)
	if err != nil {
		return err
	}
	return run(a)
}

// connect is not called until a stop begins, so that an idle process holds no TLS client.
func (a *agent) connect() {
	if a.plan.Endpoint == nil || a.room() < roomToConnect {
		return
	}
	var err error
	a.client, err = noticeclient.New(*a.plan.Endpoint, a.files.Projected(plan.FileCA), a.files.Projected(plan.FileToken))
	warn(err)
}

func (a *agent) source() session.Source {
	return session.Source{Plan: a.plan, Files: a.files, Client: a.client, Node: os.Getenv(plan.EnvNodeName)}
}

func (a *agent) reporter(s session.Session) *noticeclient.Reporter {
	return noticeclient.NewReporter(a.client, plan.Report{Container: a.plan.Container, NoticeID: s.Notice.ID, Results: s.Results}, s.Reachable)
}

func (a *agent) runner(s session.Session) step.Runner {
	return step.Runner{
		Session: s, Stop: a.plan.Stop, Files: a.files, Container: a.container, Children: a.children,
		PodIP: os.Getenv(plan.EnvPodIP),
	}
}

// publish writes the notice for the application and the session for the agent's other processes.
func (a *agent) publish(s session.Session) {
	warn(podfs.Save(a.files, podfs.Notice, s.NoticeWithResults()))
	if err := podfs.Save(a.files, podfs.Session, s); err != nil {
		warn(errors.Join(err, a.markUnsaved(s)))
	}
}

// publishFinalResults leaves the result of the stop or of the deferred command for later deferred containers.
func (a *agent) publishFinalResults(s session.Session, report *noticeclient.Reporter) {
	s.Results = report.Results()
	warn(podfs.Save(a.files, podfs.Ending, s))
}

// runningResult returns an action's result as it is at its start.
func runningResult(stage plan.Stage, name string) plan.Result {
	return plan.Result{Stage: stage, Name: name, Outcome: plan.Running, StartedAt: time.Now()}
}
