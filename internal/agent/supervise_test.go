//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func supervised(pl plan.Plan, command ...string) (plan.Plan, []string) {
	pl.Stop = cmp.Or(pl.Stop, &plan.Stop{Target: plan.TargetMain})
	pl.Stop.Supervised = &plan.Supervised{}
	return pl, append([]string{"agent", plan.CommandSupervise, "--"}, command...)
}

func (p *pod) startSupervised(pl plan.Plan, command ...string) *container {
	p.Helper()
	pl, command = supervised(pl, command...)
	return p.start(pl, command...)
}

func TestSupervisorPassesOnTheExitCode(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		command []string
		want    int
	}{
		"the command's own":          {[]string{"sh", "-c", "exit 7"}, 7},
		"without waiting for others": {[]string{"sh", "-c", "sleep 1000 &"}, 0},
		"128+n after a signal":       {[]string{"sh", "-c", "kill -USR1 $$"}, 138},
		"127 if it is missing":       {[]string{"no-such-program"}, 127},
		"126 if it cannot be run":    {[]string{"pod/token"}, 126},
		"with a clean environment":   {[]string{"sh", "-c", `test -z "$POSTLUDE_PLAN" -a -n "$KUBE_DELETE_FILE"`}, 0},
		"with no signal blocked":     {[]string{"grep", "-q", "^SigBlk:.0*$", "/proc/self/status"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.wantExit(p.startSupervised(plan.Plan{}, tc.command...).process, tc.want)
		})
	}
}

func TestSupervisorReapsOrphans(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{}, "sh", "-c", `pid=$(true & echo $!); while test -e /proc/$pid; do sleep 0.01; done`)
	p.wantExit(c.process, 0)
}

func TestSupervisorForwardsSignalsAndTakesTheOneAfterTheHookAsTheStop(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{Steps: []plan.Step{{Name: "pause", Signal: &plan.SignalStep{Signal: "SIGUSR1"}}}}, "app", "app")
	p.awaitLog("app ready")
	c.signal(unix.SIGWINCH)
	p.awaitLog("app SIGWINCH none")
	c.runHook(0)
	p.awaitLog("app SIGUSR1 ScaleDown")
	c.signal(unix.SIGWINCH)
	p.reported("app", plan.StopName, plan.Running, "sent SIGWINCH")
	p.awaitLog("app SIGWINCH ScaleDown")
	c.signal(unix.SIGWINCH) // A repeat of the request is not passed on.
	c.signal(unix.SIGHUP)
	p.awaitLog("app SIGHUP ScaleDown")
	p.write("app.exit", "")
	p.wantExit(c.process, 0)
	p.wantLog("app SIGWINCH none", "app SIGUSR1 ScaleDown", "app SIGWINCH ScaleDown", "app SIGHUP ScaleDown", "app done")
	p.reported("app", "pause", plan.Succeeded, "")
	p.reported("app", plan.StopName, plan.Succeeded, "exited with code 0")
}

func TestSupervisorIsRightWhenNoHookRan(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{
		Steps: []plan.Step{logs("step", "step")}, Stop: &plan.Stop{Signal: "SIGQUIT", Target: plan.TargetMain},
	}, "app", "app", "SIGQUIT")
	p.awaitLog("app ready")
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 0)
	p.wantLog("app SIGQUIT ScaleDown")
	p.reported("app", "step", plan.Skipped, "without its preStop hook")
}

func TestSupervisorAsksAndAwaitsWhatAShellLeavesBehind(t *testing.T) {
	t.Parallel()
	for _, shared := range []bool{false, true} {
		t.Run(fmt.Sprint("shared PID namespace ", shared), func(t *testing.T) {
			p := newPod(t)
			pl, command := supervised(plan.Plan{}, "sh", "-c", "(app task SIGTERM & exec app worker) & while true; do sleep 1; done")
			var c *container
			if shared {
				c = p.startBeside(p.startApp(plan.Plan{Container: "pause"}), pl, command...)
			} else {
				c = p.start(pl, command...)
			}
			p.awaitLog("worker ready", "task ready")
			c.runHook(0)
			c.signal(unix.SIGTERM)
			p.awaitLog("worker SIGTERM ScaleDown")
			p.write("worker.exit", "")
			p.wantExit(c.process, 143)
			p.wantLog("worker SIGTERM ScaleDown", "worker done", "task SIGTERM ScaleDown")
		})
	}
}

func TestSupervisorAwaitsAProcessThatKeepsHandingOverToItsChild(t *testing.T) {
	p := newPod(t)
	p.write("relay", `if test $1 = 0; then echo last >>log; else sh relay $(($1 - 1)) & fi`)
	c := p.startSupervised(plan.Plan{}, "sh", "-c",
		`trap 'trap "" TERM; sh relay 300; exit 0' TERM; echo sh ready >>log; while true; do sleep 0.1; done`)
	p.awaitLog("sh ready")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 0)
	p.wantLog("last")
}

func TestSupervisorGetsPastAShellThatIgnoresTheStopSignal(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{Stop: &plan.Stop{Signal: "SIGQUIT", Target: plan.TargetMain}},
		"bash", "-c", "app worker SIGQUIT & while true; do sleep 0.1; done")
	p.awaitLog("worker ready")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 143)
	p.wantLog("worker SIGQUIT ScaleDown")
}

func TestSupervisorFallsBackOnTheRuntimesSignalIfTheStopCommandFails(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{Stop: &plan.Stop{Exec: shell("exit 3"), Target: plan.TargetMain}}, "app", "app", "SIGTERM")
	p.awaitLog("app ready")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 0)
	p.reported("app", plan.StopName, plan.Failed, "code 3")
}

func TestSupervisorDoesNotWaitForAStopCommandThatOutlastsTheApplication(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{Stop: &plan.Stop{Exec: shell("touch app.exit; sleep 1000"), Target: plan.TargetMain}}, "app", "app")
	p.awaitLog("app ready")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, 0)
	p.reported("app", plan.StopName, plan.Succeeded, "exited with code 0")
}

func TestSupervisorKillsInTimeForDeferredContainers(t *testing.T) {
	p := newPod(t)
	c := p.startSupervised(plan.Plan{DeferBudget: longGrace, Reserve: time.Second}, "app", "app")
	p.awaitLog("app ready")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.wantExit(c.process, exitKilled)
	p.wantLog("app SIGTERM ScaleDown")
	p.reported("app", plan.StopName, plan.TimedOut, "killed app")
	if report := p.report("app"); !report.Killed || !strings.Contains(report.Diagnosis, "kept running") {
		t.Errorf("the report has killed %t and the diagnosis %q", report.Killed, report.Diagnosis)
	}
}

func TestKillTime(t *testing.T) {
	start := time.Unix(0, 0)
	for name, tc := range map[string]struct {
		budget, want time.Duration
		reason       notice.Reason
		killsCommand bool
	}{
		"with no deferred containers the kubelet kills": {0, 32 * time.Second, notice.ReasonUpdate, false},
		"deferred containers get their timeouts":        {10 * time.Second, 20 * time.Second, notice.ReasonUpdate, true},
		"the application keeps its reserve":             {time.Minute, 5 * time.Second, notice.ReasonUpdate, true},
		"a restart runs no deferred containers":         {10 * time.Second, 32 * time.Second, notice.ReasonContainerRestart, false},
	} {
		s := session.Session{Grace: 30 * time.Second, Notice: notice.Notice{Reason: tc.reason, Deadline: start.Add(30 * time.Second)}}
		at, killsCommand := killTime(plan.Plan{DeferBudget: tc.budget, Reserve: 5 * time.Second}, s, start)
		if at.Sub(start) != tc.want || killsCommand != tc.killsCommand {
			t.Errorf("%s: got %s, %t; want %s, %t", name, at.Sub(start), killsCommand, tc.want, tc.killsCommand)
		}
	}
}

func TestSupervisorGivesTheCommandTheTerminal(t *testing.T) {
	p := newPod(t)
	keyboard, terminal := openTerminal(p)
	pl, command := supervised(plan.Plan{}, "sh", "-c", `read line; echo "$line" >>log; exec app app SIGINT`)
	cmd := exec.Command(p.path("bin/agent"), command[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = p.environ(pl), terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	supervisor := p.launch(cmd)

	fmt.Fprintln(keyboard, "typed")
	p.awaitLog("typed", "app ready")
	fmt.Fprint(keyboard, "\x03")
	p.wantExit(supervisor, 0)
	if !slices.Contains(p.logLines(), "app SIGINT none") {
		t.Errorf("Ctrl-C did not reach the command: %q", p.logLines())
	}
}

func openTerminal(p *pod) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	p.must(err)
	p.Cleanup(func() { keyboard.Close() })
	p.must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	p.must(err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	p.must(err)
	p.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}
