//go:build linux

// Command postlude-agent runs inside pods: it gives containers their notice,
// runs their steps, and stops them.
package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"postlude.dev/postlude/internal/agent"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func main() {
	// Threads and garbage count against the application's limits. Go would let 4 MiB of
	// garbage gather, and the application's GOGC is not meant for the agent. This allows 1 MiB.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)
	os.Exit(agent.Main(os.Args[1:], agent.Paths{
		Agent:          plan.AgentPath,
		Install:        plan.InstallPath,
		RunDir:         plan.RunDirOf(os.Getenv(notice.EnvFile)),
		PodDir:         plan.PodDir,
		Cgroups:        "/sys/fs/cgroup",
		TerminationLog: "/dev/termination-log",
	}))
}
