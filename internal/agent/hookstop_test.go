//go:build linux

package agent

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func TestOnContainerdTheHookSucceedsAndItsOutputStaysOpenUntilTheExit(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{Stop: &plan.Stop{Signal: "SIGQUIT", Target: plan.TargetMain}})
	h := c.startHook()
	p.wantExit(h.process, 0)
	p.reported("app", plan.StopName, plan.Running, "sent SIGQUIT to app (1)")
	p.awaitLog("app SIGQUIT ScaleDown")
	if isClosed(h.released) {
		t.Error("the hook's output closed while the application ran")
	}
	p.write("app.exit", "")
	c.awaitRelease(h)
	p.wantLog("app SIGQUIT ScaleDown", "app done")
}

func TestAnApplicationThatExitsAtOnceDoesNotKillTheHook(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{Stop: &plan.Stop{Target: plan.TargetMain}}, "SIGTERM")
	c.runHook(0)
	p.wantExit(c.process, 0)
}

func TestOnOtherRuntimesTheHookItselfWaits(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Runtime = "cri-o" })
	h := p.startApp(plan.Plan{Stop: &plan.Stop{Target: plan.TargetMain}}).startHook()
	p.reported("app", plan.StopName, plan.Running, "sent SIGTERM")
	p.write("app.exit", "")
	p.wantExit(h.process, exitKilled)
}

func TestAFailingOwnHookFailsTheHookButNotTheStop(t *testing.T) {
	p := newPod(t)
	h := p.startApp(plan.Plan{OwnHook: &plan.Step{Exec: shell("exit 3")}, Stop: &plan.Stop{Target: plan.TargetMain}}).startHook()
	p.wantExit(h.process, 1)
	p.awaitLog("app SIGTERM ScaleDown")
	if isClosed(h.released) {
		t.Error("the hook's output closed while the application ran")
	}
}

func TestEachTargetGetsTheSignalAndNobodyElse(t *testing.T) {
	t.Parallel()
	for target, want := range map[plan.Target][]string{
		plan.TargetMain:     {"main"},
		plan.TargetChildren: {"worker"},
		plan.TargetMatching: {"task"},
		plan.TargetAll:      {"main", "task", "worker"},
	} {
		t.Run(string(target), func(t *testing.T) {
			p := newPod(t)
			c := p.start(plan.Plan{Announce: true, Stop: &plan.Stop{Signal: "SIGUSR1", Target: target, Match: "^app task$"}},
				"sh", "-c", "(app task & exec app worker) & exec app main")
			p.awaitLog("main ready", "worker ready", "task ready")
			c.startHook()
			p.reported("app", plan.StopName, plan.Running, "sent SIGUSR1")
			for _, name := range want {
				p.awaitLog(name + " SIGUSR1 ScaleDown")
			}
			for _, name := range []string{"task", "worker", "main"} {
				p.write(name+".exit", "")
				p.awaitLog(name + " done")
				if !slices.Contains(want, name) && slices.Contains(p.logLines(), name+" SIGUSR1 ScaleDown") {
					t.Errorf("%s was signalled too", name)
				}
			}
		})
	}
}

func TestUnderASharedPIDNamespaceOnlyThisContainerIsSignalled(t *testing.T) {
	t.Parallel()
	for _, target := range []plan.Target{plan.TargetMain, plan.TargetAll, plan.TargetMatching} {
		t.Run(string(target), func(t *testing.T) {
			p := newPod(t)
			sandbox := p.startApp(plan.Plan{Container: "pause"})
			p.startBeside(sandbox, plan.Plan{Container: "other"}, "app", "other")
			c := p.startBeside(sandbox, plan.Plan{Stop: &plan.Stop{Target: target, Match: "app"}}, "app", "app", "SIGTERM")
			p.awaitLog("other ready", "app ready")
			c.runHook(0)
			p.write("other.exit", "")
			p.awaitLog("other done")
			p.wantLog("app SIGTERM ScaleDown", "other done")
		})
	}
}

func TestSignalStepThenStopCommandThenEscalation(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{
		Steps: []plan.Step{
			{Name: "pause", Signal: &plan.SignalStep{Signal: "SIGUSR1"}},
			{Name: "paused", Exec: shell("until grep -q USR1 log; do sleep 0.01; done")},
		},
		Stop: &plan.Stop{Exec: shell("echo asked | tee -a log"), Target: plan.TargetMain, Escalate: []plan.Escalation{
			{After: time.Hour, Signal: "SIGHUP"}, {After: 2 * time.Second, Signal: "SIGINT"},
		}},
	}, "SIGINT")
	c.runHook(0)
	p.wantLog("app SIGUSR1 ScaleDown", "asked", "app SIGINT ScaleDown")
	if stop := p.reported("app", plan.StopName, plan.Running, "escalated to SIGINT after 2s"); stop.Output != "asked\n" {
		t.Errorf("the stop's output is %q", stop.Output)
	}
}

func TestARequestThatCannotBeMadeLeavesTheSignalToTheKubelet(t *testing.T) {
	t.Parallel()
	for want, stop := range map[string]plan.Stop{
		"not found":               {Exec: &plan.Exec{Command: []string{"no-such-program"}}},
		"no command line matches": {Target: plan.TargetMatching, Match: "celery"},
		"reading stop.match":      {Target: plan.TargetMatching, Match: "("},
		"has no children":         {Target: plan.TargetChildren},
	} {
		t.Run(want, func(t *testing.T) {
			p := newPod(t)
			p.startApp(plan.Plan{Stop: &stop}).runHook(0)
			p.reported("app", plan.StopName, plan.Failed, want)
			p.wantLog()
		})
	}
}

func TestASecondHookWaitsWithoutAskingAgain(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Grace = 5 * time.Second })
	c := p.startApp(plan.Plan{Steps: []plan.Step{logs("step", "step")}, Stop: &plan.Stop{Target: plan.TargetMain}})
	c.startHook()
	p.awaitLog("app SIGTERM ScaleDown")
	c.runHook(0)
	p.wantLog("step", "app SIGTERM ScaleDown")
	p.diagnosed("app", "kept running after SIGTERM")
}

func TestDiagnosisNamesWhatProcessOneDoesWithTheSignal(t *testing.T) {
	t.Parallel()
	for want, script := range map[string]string{
		"a shell that did not pass the signal on to app": "app worker; true",
		"a shell that catches SIGTERM":                   "trap true TERM; app worker; true",
		"sleep, has no handler for SIGTERM":              "app worker & exec sleep 1000",
		"sleep, ignores SIGTERM":                         "trap '' TERM; app worker & exec sleep 1000",
	} {
		t.Run(want, func(t *testing.T) {
			p := newPod(t)
			c := p.start(plan.Plan{}, "sh", "-c", script)
			p.awaitLog("worker ready")
			c.runHook(0)
			p.diagnosed("app", want)
		})
	}
}

func awaitsApp() plan.Plan {
	return plan.Plan{Container: "proxy", Steps: []plan.Step{{Name: "app-first", AwaitExit: &plan.AwaitExit{Container: "app"}}, logs("then", "then")}}
}

func TestAwaitExitOutwaitsAPeerWhoseHookStartsLate(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Running = []string{"app", "proxy"} })
	p.write("run/app.stopping", "") // As a restart long ago would have left it.
	p.must(unix.Utimes(p.path("run/app.stopping"), []unix.Timeval{{Sec: 1}, {Sec: 1}}))
	app, proxy := p.startApp(plan.Plan{Announce: true}), p.startApp(awaitsApp())

	h := proxy.startHook()
	p.reported("proxy", "app-first", plan.Running, "")
	app.runHook(0)
	p.write("app.exit", "")
	p.wantExit(h.process, 0)
	p.wantLog("app done", "then")
	p.reported("proxy", "app-first", plan.Succeeded, "app exited")
}

func TestAwaitExitIsSkippedWhereItWouldOnlyStall(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		reason  notice.Reason
		running []string
		want    string
	}{
		"the peer is not running":       {notice.ReasonUpdate, nil, "not running"},
		"only this container restarts":  {notice.ReasonContainerRestart, []string{"app"}, "restarting"},
		"the peer's hook never follows": {notice.ReasonUnknown, []string{"app"}, "not being stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.answers(func(a *plan.Answer) { a.Notice.Reason, a.Running = tc.reason, tc.running })
			if tc.running != nil {
				p.startSupervised(plan.Plan{Announce: true}, "app", "app")
				p.awaitLog("app ready")
			}
			p.startApp(awaitsApp()).runHook(0)
			p.reported("proxy", "app-first", plan.Skipped, tc.want)
		})
	}
}
