//go:build linux

package agent

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

const awkward = "it's \"done\" $(X) `id` 100%+\nnächste 行"

func TestInstallLeavesAnAgentThatAnyUserCanRun(t *testing.T) {
	p := newPod(t)
	for range 2 {
		p.wantExit(p.start(plan.Plan{}, "sh", "-c", "umask 077; agent install").process, 0)
	}
	info, err := os.Stat(p.path("installed"))
	p.must(err)
	if info.Mode() != 0o555 || p.read("installed") != p.read("bin/agent") {
		t.Errorf("installed %d bytes with mode %s, want a copy with mode 0555", info.Size(), info.Mode())
	}
}

func TestStepsRunInOrderWhenTheyMatchAndThenTheOwnHook(t *testing.T) {
	p := newPod(t)
	update := logs("on-update", "update")
	update.When = &plan.When{Reasons: []notice.Reason{notice.ReasonUpdate}}
	why := logs("why", "$WHY $KUBE_DELETE_INTENTION ${POSTLUDE_PLAN-unset}")
	why.Exec.ReasonEnv = "WHY"
	own := logs("", "own $KUBE_DELETE_REASON")
	p.startApp(plan.Plan{Steps: []plan.Step{why, update, {Name: "nap", Sleep: new(time.Millisecond)}, logs("last", "last")}, OwnHook: &own}).runHook(0)

	p.wantLog("ScaleDown NoRestart unset", "last", "own ScaleDown")
	p.reported("app", "on-update", plan.Skipped, "not in when.reasons")
	p.reported("app", "nap", plan.Succeeded, "")
	p.reported("app", plan.OwnHookName, plan.Succeeded, "")
}

func TestMessageArrivesAsTextByEveryRoute(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Notice.Message = awkward })
	port := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		n, err := notice.FromRequest(r)
		fmt.Fprint(w, r.Method, " ", r.URL, " ", r.Host, " ", r.Header.Get("X-Why"), " ", n.Message, " ", err)
	})
	p.startApp(plan.Plan{Steps: []plan.Step{
		{Name: "env", Exec: shell(`printf %s "$KUBE_DELETE_MESSAGE"`)},
		{Name: "file", Exec: shell(`cat "$KUBE_DELETE_FILE"`)},
		{Name: "http", HTTP: &plan.HTTP{
			Method: "PUT", Port: port, Path: "quit?now=1", ReasonHeader: "X-Why", Headers: []plan.Header{{Name: "Host", Value: "db"}},
		}},
	}}).runHook(0)

	var file notice.Notice
	p.must(json.Unmarshal([]byte(p.reported("app", "file", plan.Succeeded, "").Output), &file))
	if env := p.reported("app", "env", plan.Succeeded, "").Output; env != awkward || file.Message != awkward {
		t.Errorf("the environment had %q and the file %q, want %q", env, file.Message, awkward)
	}
	if got, want := p.reported("app", "http", plan.Succeeded, "200").Output, "PUT /quit?now=1 db ScaleDown "+awkward+" <nil>"; got != want {
		t.Errorf("the server saw %q, want %q", got, want)
	}
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) (port int32) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return int32(server.Listener.Addr().(*net.TCPAddr).Port)
}

func TestBadStepsAreBoundedAndReportedWithoutFailingTheHook(t *testing.T) {
	p := newPod(t)
	port := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "busy", http.StatusServiceUnavailable) })
	p.startApp(plan.Plan{Steps: []plan.Step{
		{Name: "hangs", Timeout: 300 * time.Millisecond, Exec: shell("sleep 1000 & sleep 1000")},
		{Name: "left", Exec: shell("while grep -qs 'slee[p]' /proc/[0-9]*/comm; do :; done"), Timeout: 20 * time.Second},
		{Name: "missing", Exec: &plan.Exec{Command: []string{"no-such-program"}}},
		{Name: "floods", Exec: shell("head -c 100000000 /dev/zero; echo end >&2; exit 3")},
		{Name: "daemon", Exec: shell("sleep 1000 &")},
		{Name: "refused", HTTP: &plan.HTTP{Method: "POST", Port: port}},
		{Name: "no-port", HTTP: &plan.HTTP{PortName: "admin"}, SkipRemaining: true},
		logs("after", "after"),
	}, OwnHook: new(logs("", "own"))}).runHook(0)

	p.reported("app", "hangs", plan.TimedOut, "raise its timeout")
	p.reported("app", "left", plan.Succeeded, "")
	p.reported("app", "daemon", plan.Succeeded, "")
	p.reported("app", "refused", plan.Failed, "503")
	p.reported("app", "no-port", plan.Failed, `no port is named "admin"`)
	p.reported("app", "after", plan.Skipped, "SkipRemaining")
	if missing := p.reported("app", "missing", plan.Failed, "not found"); *missing.ExitCode != 127 {
		t.Errorf("a missing program has exit code %d, want 127", *missing.ExitCode)
	}
	floods := p.reported("app", "floods", plan.Failed, "code 3")
	if len(floods.Output) != plan.MaxOutputBytes || !strings.HasSuffix(floods.Output, "end\n") {
		t.Errorf("kept %d bytes of output, want the last %d", len(floods.Output), plan.MaxOutputBytes)
	}
	p.wantLog("own")
}

func TestStepsLeaveTheReserveAndTheDeferredContainersTheirTime(t *testing.T) {
	p := newPod(t)
	p.startApp(plan.Plan{
		Reserve: time.Minute, DeferBudget: longGrace - time.Minute - 4*time.Second,
		Steps:   []plan.Step{{Name: "long", Sleep: new(time.Hour)}, logs("late", "late")},
		OwnHook: new(logs("", "own")),
	}).runHook(0)
	p.reported("app", "long", plan.TimedOut, "terminationGracePeriodSeconds")
	p.reported("app", "late", plan.Skipped, "no time")
	p.wantLog("own")
}

func TestOwnHookBehavesAsUnderTheKubelet(t *testing.T) {
	t.Parallel()
	t.Run("a failing command fails the hook", func(t *testing.T) {
		output := newPod(t).startApp(plan.Plan{OwnHook: &plan.Step{Exec: shell("echo oops; exit 3")}}).runHook(1)
		if !strings.Contains(output, "oops") || !strings.Contains(output, "code 3") {
			t.Errorf("the hook printed %q, want the command's output and exit code", output)
		}
	})
	t.Run("the status is ignored, and HTTPS falls back to HTTP", func(t *testing.T) {
		p := newPod(t)
		port := serveHTTP(t, http.NotFound)
		p.startApp(plan.Plan{OwnHook: &plan.Step{HTTP: &plan.HTTP{Method: "GET", Scheme: "https", Port: port}}}).runHook(0)
		p.reported("app", plan.OwnHookName, plan.Succeeded, "404")
	})
	t.Run("a background child keeps the runtime waiting", func(t *testing.T) {
		p := newPod(t)
		c := p.startApp(plan.Plan{OwnHook: &plan.Step{Exec: shell("app background &")}})
		h := c.startHook()
		p.wantExit(h.process, 0)
		p.awaitLog("background ready")
		if isClosed(h.released) {
			t.Error("the hook's output closed while its background child ran")
		}
		p.write("background.exit", "")
		c.awaitRelease(h)
	})
}

func TestWithoutTheControllerTheNoticeComesFromTheStampOrIsUnknown(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		age  time.Duration
		uid  string
		want string
	}{
		"a fresh stamp":       {0, podUID, "Update shop/db-2 node1 " + podUID},
		"a stale stamp":       {time.Hour, podUID, "Unknown shop/db-2 node1 " + podUID + "-app"},
		"another pod's stamp": {0, "other", "Unknown shop/db-2 node1 " + podUID + "-app"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			c := p.startApp(plan.Plan{Steps: []plan.Step{
				logs("why", "$KUBE_DELETE_REASON $KUBE_DELETE_NAMESPACE/$KUBE_DELETE_NAME $KUBE_DELETE_NODE ${KUBE_DELETE_ID%-*}"),
			}})
			p.endpoint.Close()
			stamp, err := plan.Stamp{
				Version: plan.Version, UID: tc.uid, At: time.Now().Add(-tc.age), Grace: longGrace,
				Reason: notice.ReasonUpdate, Intention: notice.IntentionRestartInPlace,
			}.Encode()
			p.must(err)
			p.write("pod/"+plan.FileStamp, stamp)
			p.write("pod/"+plan.FileLabels, `tier="data"`)
			c.runHook(0)
			p.wantLog(tc.want)
			if file := p.read("run/app.notice.json"); !strings.Contains(file, `"tier":"data"`) {
				t.Errorf("the notice file lacks the pod's labels: %s", file)
			}
		})
	}
}

func TestAGuessedDeadlineCutsNeitherTheOwnHookNorTheStopShort(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{
		Grace: time.Second, OwnHook: &plan.Step{Exec: shell("sleep 1.5; echo own >>log")},
		Stop: &plan.Stop{Signal: "SIGUSR1", Target: plan.TargetMain, Escalate: []plan.Escalation{{After: 100 * time.Millisecond, Signal: "SIGHUP"}}},
	}, "SIGHUP")
	p.endpoint.Close()
	c.startHook()
	p.wantExit(c.process, 0)
	p.wantLog("own", "app SIGUSR1 Unknown", "app SIGHUP Unknown")
}

func TestASignalThatComesBeforeTheAnswerFindsANotice(t *testing.T) {
	p := newPod(t)
	stalled := httptest.NewUnstartedServer(nil) // It accepts connections, and answers none.
	defer stalled.Listener.Close()
	c := p.startApp(plan.Plan{Endpoint: &plan.Endpoint{Addresses: []string{stalled.Listener.Addr().String()}, ServerName: "example.com"}})
	// The preStop hook writes its final notice only once it has this lock.
	turn, err := podfs.Files{RunDir: p.path("run"), Container: "app"}.AwaitLock(t.Context(), podfs.StepsLock)
	p.must(err)
	h := c.startHook()
	p.await("a notice", func() bool { return strings.Contains(p.read("run/app.notice.json"), "Unknown") })
	p.must(turn.Close())
	c.wantExit(h.process, 0)
}

func TestStepsAreReportedThoughTheOwnHookEndsTheContainer(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{Steps: []plan.Step{logs("quick", "quick")}, OwnHook: &plan.Step{Exec: shell("kill 1; sleep 1000")}}, "SIGTERM")
	c.startHook()
	p.wantExit(c.process, 0)
	p.reported("app", "quick", plan.Succeeded, "")
}

func TestSIGKILLForProcess1IsNotReportedAsSent(t *testing.T) {
	p := newPod(t)
	p.startApp(plan.Plan{Steps: []plan.Step{{Name: "kill", Signal: &plan.SignalStep{Signal: "SIGKILL"}}}}).runHook(0)
	p.reported("app", "kill", plan.Failed, "Supervisor")
}

func TestARestartedContainerHasNoNoticeAndRunsItsStepsAgain(t *testing.T) {
	p := newPod(t)
	pl := plan.Plan{Steps: []plan.Step{logs("step", "step")}}
	first := p.start(pl, "app", "first", "SIGTERM")
	p.awaitLog("first ready")
	first.runHook(0)
	first.signal(unix.SIGTERM)
	p.wantExit(first.process, 0)
	p.await("the clock to tick", func() bool {
		info, err := os.Stat(p.path("log"))
		return err == nil && time.Since(info.ModTime()) > 20*time.Millisecond
	})

	second := p.start(pl, "app", "second")
	p.awaitLog("second ready")
	second.signal(unix.SIGHUP)
	p.awaitLog("second SIGHUP none")
	second.runHook(0)
	p.wantLog("step", "first SIGTERM ScaleDown", "second SIGHUP none", "step")
}

func TestASecondHookRepeatsOnlyTheStepThatWasCutShort(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{Steps: []plan.Step{logs("one", "one"), {Name: "two", Exec: &plan.Exec{Command: []string{"app", "two"}}}}})
	c.cutHookShortIn("two")
	p.write("two.exit", "")
	c.runHook(0)
	p.wantLog("one", "two done")
	p.reported("app", "one", plan.Succeeded, "")
}

// cutHookShortIn kills a preStop hook, as a kubelet's restart does, while a step runs the application of this name.
func (c *container) cutHookShortIn(app string) {
	c.Helper()
	first := c.startHook()
	c.awaitLog(app + " ready")
	hook := firstChild(first.cmd.Process.Pid)
	step := firstChild(hook)
	if hook == 0 || step == 0 {
		c.Fatalf("found the hook as %d and its step as %d", hook, step)
	}
	c.must(unix.Kill(hook, unix.SIGKILL))
	c.await("the step to die with its hook", func() bool {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", step))
		return len(cmdline) == 0
	})
}

func TestMisuseIsExplained(t *testing.T) {
	p := newPod(t)
	for args, want := range map[string]string{"": "usage:", "supervise": "usage:", "prestop": "version 2"} {
		cmd := exec.Command(p.path("bin/agent"), strings.Fields(args)...)
		cmd.Env = append(p.environ(plan.Plan{}), plan.EnvPlan+`={"v":2}`)
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("agent %s: %v, %q; want a failure that says %q", args, err, output, want)
		}
	}
}
