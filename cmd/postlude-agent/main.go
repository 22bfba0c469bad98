//go:build linux

// Command postlude-agent runs inside pods: it gives containers their notice,
// runs their steps, and stops them.
package main

import (
	"os"
	"runtime"

	"postlude.dev/postlude/internal/agent"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func main() {
	runtime.GOMAXPROCS(1) // Threads and their memory count against the application's limits.
	os.Exit(agent.Main(os.Args[1:], agent.Paths{
		Agent:          plan.AgentPath,
		Install:        plan.InstallPath,
		RunDir:         plan.RunDirOf(os.Getenv(notice.EnvFile)),
		PodDir:         plan.PodDir,
		TerminationLog: "/dev/termination-log",
	}))
}
