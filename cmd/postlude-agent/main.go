// Command postlude-agent runs inside pods: it gives containers their notice,
// runs their steps, and stops them.
package main

import (
	"os"

	"postlude.dev/postlude/internal/agent"
	"postlude.dev/postlude/internal/plan"
)

func main() {
	os.Exit(agent.Main(os.Args[1:], agent.Paths{
		Agent:          plan.AgentPath,
		RunDir:         plan.RunDir,
		PodDir:         plan.PodDir,
		TerminationLog: "/dev/termination-log",
	}))
}
