//go:build linux

package agent

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// leaveRoom makes the containers' cgroup show this much under its limit.
func (p *pod) leaveRoom(bytes int) {
	p.must(os.MkdirAll(p.path("cgroups"), 0o755))
	p.write("cgroups/memory.max", fmt.Sprint(64<<20))
	p.write("cgroups/memory.stat", fmt.Sprintf("active_anon %d\n", 64<<20-bytes))
}

func TestShortOfMemoryTheOwnHookTakesTheAgentsPlace(t *testing.T) {
	p := newPod(t)
	p.leaveRoom(roomToWork - 1)
	leave := logs("leave", "leave")
	leave.When = &plan.When{Reasons: []notice.Reason{notice.ReasonScaleDown}}
	c := p.startApp(plan.Plan{
		Announce: true, Steps: []plan.Step{{Name: "wait", Sleep: new(time.Hour)}, leave},
		OwnHook: &plan.Step{Exec: shell(`echo "own $KUBE_DELETE_REASON" >>log; cat /proc/[0-9]*/comm; exit 3`)},
		Stop:    &plan.Stop{Signal: "SIGQUIT", Target: plan.TargetMain},
	}, "SIGTERM")
	if processes := c.runHook(3); strings.Contains(processes, "agent") || strings.Contains(processes, "exe") {
		t.Errorf("beside the container's own hook ran:\n%s", processes)
	}
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 0)
	p.wantLog("own ScaleDown", "app SIGTERM ScaleDown")
	p.reported("app", "wait", plan.Skipped, "too little for Postlude's agent")
	p.reported("app", "leave", plan.Missed, "too little for Postlude's agent")
	p.reported("app", plan.StopName, plan.Failed, "usual stop signal")
	p.diagnosed("app", "too little for Postlude's agent")
}

func TestWithNoMemoryToConnectTheHookFailsAtOnce(t *testing.T) {
	p := newPod(t)
	p.leaveRoom(roomToConnect - 1)
	c := p.startSupervised(plan.Plan{
		Steps: []plan.Step{{Name: "wait", Sleep: new(time.Hour)}}, OwnHook: &plan.Step{Sleep: new(time.Millisecond)},
	}, "app", "app", "SIGUSR1")
	p.awaitLog("app ready")
	if output := c.runHook(1); !strings.Contains(output, "too little for Postlude's agent") {
		t.Errorf("the hook printed %q", output)
	}
	c.signal(unix.SIGUSR1)
	p.wantExit(c.process, 0)
	p.wantLog("app SIGUSR1 Unknown")
	if report := p.report("app"); len(report.Results) > 0 {
		t.Errorf("the agent connected, and reported %+v", report)
	}
}

func TestWithNoMemoryToConnectTheTerminationMessageHasTheCause(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ before, want string }{
		"empty":             {"", plan.GaveWayPrefix + "the container had 1.0 MiB"},
		"the application's": {"mine", "mine"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.leaveRoom(1 << 20)
			p.write("termination-log", tc.before)
			p.startApp(plan.Plan{OwnHook: &plan.Step{Exec: shell("echo own >>log")}}).runHook(0)
			p.wantLog("own")
			if got := p.read("termination-log"); !strings.HasPrefix(got, tc.want) {
				t.Errorf("the termination message is %q", got)
			}
		})
	}
}

func TestSupervisorKnowsThatTheHookRanInAFullDirectory(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		options, fill string
		stopSignal    unix.Signal
	}{
		"no space, and the image's own signal": {"size=4k", "cat /dev/zero >run/fill", unix.SIGUSR1},
		"no inode":                             {"nr_inodes=2", "touch run/fill", unix.SIGTERM},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			pl, command := supervised(plan.Plan{
				Steps: []plan.Step{logs("step", "step")}, OwnHook: &plan.Step{Exec: shell("echo own >>log")},
				Stop: &plan.Stop{Signal: "SIGQUIT", Target: plan.TargetMain},
			}, "app", "app", "SIGQUIT")
			c := p.start(pl, "sh", "-c", fmt.Sprintf("mount -t tmpfs -o %s run run || exit; %s; exec %s", tc.options, tc.fill, strings.Join(command, " ")))
			p.awaitLog("app ready")
			c.runHook(0)
			c.signal(tc.stopSignal)
			p.wantExit(c.process, 0)
			p.wantLog("step", "own", "app SIGQUIT none")
			p.reported("app", plan.StopName, plan.Succeeded, "")
			p.reported("app", "step", plan.Succeeded, "")
			p.reported("app", plan.OwnHookName, plan.Succeeded, "")
		})
	}
}
