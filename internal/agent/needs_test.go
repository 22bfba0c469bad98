//go:build linux

package agent

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

func onReasons(reasons ...notice.Reason) *plan.When { return &plan.When{Reasons: reasons} }

// guarded returns a step that runs a script on ScaleDown.
func guarded(name, script string, needs ...plan.Need) plan.Step {
	return plan.Step{Name: name, When: onReasons(notice.ReasonScaleDown), Exec: shell(script), Needs: needs}
}

// named returns the need that a policy makes by naming a step of the container app.
func named(step string) plan.Need {
	return plan.Need{Stage: plan.StageStep, Container: "app", Name: step}
}

// byDefault returns the need that guarded work has for an earlier step with these reasons.
func byDefault(step string, reasons ...notice.Reason) plan.Need {
	need := named(step)
	need.When = onReasons(reasons...)
	return need
}

// actionsIn sums up the actions of a notice file.
func (p *pod) actionsIn(file string) string {
	p.Helper()
	var n notice.Notice
	p.must(json.Unmarshal([]byte(file), &n))
	var actions []string
	for _, a := range n.Actions {
		actions = append(actions, fmt.Sprintf("%s %s/%s %s", a.Stage, a.Container, a.Name, a.Result))
	}
	return strings.Join(actions, ", ")
}

func (p *pod) wantActions(reader, file, want string) {
	p.Helper()
	if got := p.actionsIn(file); got != want {
		p.Errorf("%s was told of\n%s, want\n%s", reader, got, want)
	}
}

func TestWorkThatOthersRelyOnIsReportedThoughTheContainerEndsRightAfterIt(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		leave  plan.Step
		needed []string
	}{
		"guarded":         {leave: guarded("leave", "true")},
		"named by a hook": {leave: logs("leave", "left"), needed: []string{"leave"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.answers(func(a *plan.Answer) { a.Needed = tc.needed })
			c := p.startApp(plan.Plan{Steps: []plan.Step{tc.leave, {Name: "ends", Exec: shell("kill 1; sleep 1000")}}}, "SIGTERM")
			c.startHook()
			p.wantExit(c.process, 0)
			p.reported("app", "leave", plan.Succeeded, "")
		})
	}
}

func TestAStepWhoseNeedHasNotSucceededIsMissed(t *testing.T) {
	p := newPod(t)
	onUpdate, afterMiss := logs("on-update", "on-update"), logs("names-skipped", "names-skipped")
	onUpdate.When, afterMiss.Needs = onReasons(notice.ReasonUpdate), []plan.Need{named("on-update")}
	p.startApp(plan.Plan{Steps: []plan.Step{
		onUpdate,
		guarded("leave", "exit 3", byDefault("on-update", notice.ReasonUpdate)),
		guarded("wipe", "echo wipe >>log", byDefault("leave", notice.ReasonScaleDown)),
		guarded("forget", "echo forget >>log", named("wipe")),
		afterMiss,
		guarded("regardless", "echo regardless >>log"),
		guarded("follows", "echo follows >>log", named("regardless")),
	}}).runHook(0)

	p.wantLog("regardless", "follows")
	p.reported("app", "leave", plan.Failed, "code 3")
	p.reported("app", "wipe", plan.Missed, `it needs step "leave" in container app, which failed`)
	p.reported("app", "forget", plan.Missed, "which was missed")
	p.reported("app", "names-skipped", plan.Missed, "which was skipped")
}

func TestNeedsComeFromThePolicyAsItStands(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) {
		a.Needs = map[string][]plan.Need{"wipe": {named("added-later")}, "freed": nil, "upload": {named("added-later")}}
	})
	deferred := p.startDeferred(plan.Deferred{}, "echo upload >>log")
	deferred.runHook(0)
	p.runAppToItsEnd(
		guarded("leave", "exit 3"), guarded("wipe", "echo wipe >>log"),
		guarded("freed", "echo freed >>log", named("leave")), guarded("removed", "echo removed >>log", named("leave")),
	)
	deferred.finishDeferred(unix.SIGTERM, plan.Missed, `"added-later" in container app, which the pod lacks`)

	p.wantLog("freed", "app SIGTERM ScaleDown")
	p.reported("app", "wipe", plan.Missed, "which the pod lacks")
	p.reported("app", "removed", plan.Missed, "which failed")
}

func TestGuardedStepsThatCannotRunAreMissedAndOthersSkipped(t *testing.T) {
	t.Parallel()
	later := []plan.Step{
		guarded("owed", "echo owed >>log"), logs("plain", "plain"),
		{Name: "wait", When: onReasons(notice.ReasonScaleDown), Sleep: new(time.Millisecond)},
		{Name: "other", When: onReasons(notice.ReasonUpdate), Exec: shell("echo other >>log")},
	}
	after := func(first plan.Step) []plan.Step { return append([]plan.Step{first}, later...) }
	for name, tc := range map[string]struct {
		plan  plan.Plan
		words string
	}{
		"no time is left": {plan.Plan{DeferBudget: longGrace, Steps: later}, "no time"},
		"a step failed":   {plan.Plan{Steps: after(plan.Step{Name: "first", SkipRemaining: true, Exec: shell("false")})}, `"first" did not succeed`},
		"a step was missed": {
			plan.Plan{Steps: after(plan.Step{Name: "first", SkipRemaining: true, Exec: shell("true"), Needs: []plan.Need{named("absent")}})},
			`"first" did not succeed`,
		},
		"the hook never ran": {plan.Plan{Steps: later, Stop: &plan.Stop{Target: plan.TargetMain, Supervised: &plan.Supervised{}}}, "without its preStop hook"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			if tc.plan.Stop == nil {
				p.startApp(tc.plan).runHook(0)
			} else {
				c := p.start(tc.plan, "agent", plan.CommandSupervise, "--", "app", "app", "SIGTERM")
				p.awaitLog("app ready")
				c.signal(unix.SIGTERM)
			}
			p.reported("app", "owed", plan.Missed, tc.words)
			p.reported("app", "plain", plan.Skipped, tc.words)
			p.reported("app", "wait", plan.Skipped, tc.words)
			p.reported("app", "other", plan.Skipped, "")
		})
	}
}

func TestASecondHookLetsNoStepOvertakeAFailedNeed(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Needs = map[string][]plan.Need{"forget": {named("leave")}} })
	c := p.startApp(plan.Plan{Steps: []plan.Step{
		guarded("leave", "echo leave >>log; test -e slow.exit"),
		guarded("wipe", "echo wipe >>log", named("leave")),
		guarded("forget", "echo forget >>log"),
		{Name: "slow", Exec: &plan.Exec{Command: []string{"app", "slow"}}},
		guarded("last", "echo last >>log", named("leave")),
	}})
	c.cutHookShortIn("slow")
	p.endpoint.Close()
	p.write("slow.exit", "")
	c.runHook(0)

	p.wantLog("leave", "slow done")
	p.wantActions("the application", p.read("run/app.notice.json"),
		"Step app/leave Failed, Step app/wipe Missed, Step app/forget Missed, Step app/slow Succeeded, Step app/last Missed")
}

func TestASecondHookHearsThatThePodIsWantedAgain(t *testing.T) {
	p := newPod(t)
	c := p.startApp(plan.Plan{Steps: []plan.Step{
		{Name: "slow", Exec: &plan.Exec{Command: []string{"app", "slow"}}}, guarded("wipe", "echo wipe >>log"),
	}})
	c.cutHookShortIn("slow")
	p.answers(func(a *plan.Answer) { a.Notice.Reason = notice.ReasonUpdate })
	p.write("slow.exit", "")
	c.runHook(0)
	p.reported("app", "wipe", plan.Skipped, "the reason Update")
	p.wantLog("slow done")
}

func TestStepsAreRetriedWithinTheirTimeout(t *testing.T) {
	p := newPod(t)
	var calls atomic.Int32
	port := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			http.Error(w, "busy", http.StatusServiceUnavailable)
		}
	})
	p.startApp(plan.Plan{Steps: []plan.Step{
		{Name: "third-time", Retries: 5, Exec: shell(`echo >>tries; wc -l <tries; test "$(wc -l <tries)" = 3`)},
		{Name: "busy", Retries: 1, HTTP: &plan.HTTP{Method: "POST", Port: port}, Needs: []plan.Need{named("third-time")}},
		{Name: "never", Retries: 1, Exec: shell("echo never >>log; exit 3")},
		{Name: "once", Exec: shell("echo once >>log; exit 3")},
		{Name: "hangs", Retries: 100, Timeout: 300 * time.Millisecond, Exec: shell("sleep 1000")},
		{Name: "runs-out", Retries: 100, Timeout: 3 * time.Second, Exec: &plan.Exec{Command: []string{"false"}}},
	}}).runHook(0)

	p.wantLog("never", "never", "once")
	if last := p.reported("app", "third-time", plan.Succeeded, ""); last.Attempts != 3 || last.Output != "3\n" || *last.ExitCode != 0 || last.Message != "" {
		t.Errorf("got %+v, want the result of the third attempt", last)
	}
	if busy, never := p.reported("app", "busy", plan.Succeeded, "200"), p.reported("app", "never", plan.Failed, "code 3"); busy.Attempts != 2 || never.Attempts != 2 {
		t.Errorf("got %d and %d attempts, want 2 each", busy.Attempts, never.Attempts)
	}
	if hangs := p.reported("app", "hangs", plan.TimedOut, ""); hangs.Attempts != 0 {
		t.Errorf("a step that used up its timeout had %d attempts", hangs.Attempts)
	}
	p.reported("app", "runs-out", plan.Failed, "code 1; no time was left for another attempt")
}

func TestEveryActionsNoticeListsThoseBeforeIt(t *testing.T) {
	p := newPod(t)
	first := p.startDeferred(plan.Deferred{Name: "first"}, "exit 3")
	second := p.startDeferred(plan.Deferred{Name: "second", After: []string{"first"}}, `cat "$KUBE_DELETE_FILE"`)
	first.runHook(0)
	second.runHook(0)
	port := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, p.read("run/app.notice.json")) })
	prints := shell(`cat "$KUBE_DELETE_FILE"`)
	app := p.startApp(plan.Plan{
		Announce: true, OwnHook: &plan.Step{Exec: prints}, Stop: &plan.Stop{Target: plan.TargetMain},
		Steps: []plan.Step{{Name: "one", Exec: prints}, guarded("leave", "false"), {Name: "tell", HTTP: &plan.HTTP{Method: "POST", Port: port}}},
	}, "SIGTERM")
	app.startHook()
	p.wantExit(app.process, 0)
	first.finishDeferred(unix.SIGTERM, plan.Failed, "")

	const two = "Step app/one Succeeded, Step app/leave Failed"
	const three, four = two + ", Step app/tell Succeeded", two + ", Step app/tell Succeeded, Step app/preStop Succeeded"
	p.wantActions("the first step", p.reported("app", "one", plan.Succeeded, "").Output, "")
	p.wantActions("the receiver of an http step", p.reported("app", "tell", plan.Succeeded, "").Output, two)
	p.wantActions("the container's own hook", p.reported("app", plan.OwnHookName, plan.Succeeded, "").Output, three)
	p.wantActions("the application", p.read("run/app.notice.json"), four)
	p.wantActions("the second deferred container", second.finishDeferred(unix.SIGTERM, plan.Succeeded, "").Output,
		four+", Stop app/stop Succeeded, Defer first/first Failed")
}

// runAppToItsEnd starts the container app, runs its preStop hook and stops it, as the kubelet does.
func (p *pod) runAppToItsEnd(steps ...plan.Step) {
	p.Helper()
	app := p.startApp(plan.Plan{Announce: true, Steps: steps}, "SIGTERM")
	app.runHook(0)
	app.signal(unix.SIGTERM)
	p.wantExit(app.process, 0)
}

// backdate makes it look as if a container's preStop hook had started earlier.
func (p *pod) backdate(container string, by time.Duration) {
	p.Helper()
	files := podfs.Files{RunDir: p.path("run"), Container: container}
	var s session.Session
	p.must(json.Unmarshal([]byte(p.read("run/"+container+"."+string(podfs.Session))), &s))
	s.Began, s.Started = s.Began.Add(-by), s.Started.Add(-by)
	p.must(podfs.Save(files, podfs.Session, s))
}

// goOffline closes the endpoint, and leaves the pod a fresh stamp with this reason.
func (p *pod) goOffline(reason notice.Reason) {
	p.Helper()
	p.endpoint.Close()
	stamp, err := plan.Stamp{Version: plan.Version, UID: podUID, At: time.Now(), Grace: longGrace, Reason: reason, Intention: notice.IntentionNoRestart}.Encode()
	p.must(err)
	p.write("pod/"+plan.FileStamp, stamp)
}

func TestDeferredCommandJudgesItsNeedsByThePodsFiles(t *testing.T) {
	t.Parallel()
	const notKnown = "is not known to have succeeded"
	toldOnce := func(p *pod, reason notice.Reason, id string, leave plan.Step) {
		p.answers(func(a *plan.Answer) {
			p.refined = new(*a)
			a.Notice.Reason, a.Notice.ID = reason, id
		})
		p.runAppToItsEnd(leave)
	}
	for name, tc := range map[string]struct {
		peer  func(*pod)
		want  plan.Outcome
		words string
	}{
		"the step succeeded": {func(p *pod) { p.runAppToItsEnd(guarded("leave", "true")) }, plan.Succeeded, ""},
		"the step failed":    {func(p *pod) { p.runAppToItsEnd(guarded("leave", "false")) }, plan.Missed, "which failed"},
		"the step succeeded with no controller": {func(p *pod) {
			p.goOffline(notice.ReasonScaleDown)
			p.runAppToItsEnd(guarded("leave", "true"))
		}, plan.Succeeded, ""},
		"the step succeeded long before this container's hook": {func(p *pod) {
			p.runAppToItsEnd(guarded("leave", "true"))
			p.backdate("app", time.Minute)
		}, plan.Succeeded, ""},
		"the step began and never ended": {func(p *pod) {
			app := p.startApp(plan.Plan{Announce: true, Steps: []plan.Step{guarded("leave", "kill 1; sleep 1000")}}, "SIGTERM")
			app.startHook()
			p.wantExit(app.process, 0)
		}, plan.Missed, notKnown},
		"the container was not running":  {func(*pod) {}, plan.Missed, notKnown},
		"the container was told Unknown": {func(p *pod) { toldOnce(p, notice.ReasonUnknown, podUID, guarded("leave", "true")) }, plan.Missed, "which was skipped"},
		"the step succeeded in a restart": {func(p *pod) {
			toldOnce(p, notice.ReasonContainerRestart, podUID+"-app-1", logs("leave", "left"))
		}, plan.Missed, notKnown},
		"the step succeeded in an earlier run that was told Unknown": {func(p *pod) {
			toldOnce(p, notice.ReasonUnknown, podUID+"-app-1", logs("leave", "left"))
			p.backdate("app", time.Minute)
		}, plan.Missed, notKnown},
		"the step succeeded in an earlier run, on the stamp of a denied delete": {func(p *pod) {
			p.goOffline(notice.ReasonScaleDown)
			p.runAppToItsEnd(guarded("leave", "true"))
			p.backdate("app", time.Minute)
		}, plan.Missed, notKnown},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			c := p.startDeferred(plan.Deferred{When: onReasons(notice.ReasonScaleDown), Needs: []plan.Need{named("leave")}}, "touch wiped")
			tc.peer(p)
			c.runHook(0)
			c.finishDeferred(unix.SIGTERM, tc.want, tc.words)
			if wiped := exists(p.path("wiped")); wiped != (tc.want == plan.Succeeded) {
				t.Errorf("the command ran: %t", wiped)
			}
		})
	}
}

func TestDeferredCommandNeedsAnEarlierOne(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]plan.Outcome{"true": plan.Succeeded, "false": plan.Missed} {
		t.Run(script, func(t *testing.T) {
			p := newPod(t)
			upload := p.startDeferred(plan.Deferred{}, script)
			wipe := p.startDeferred(plan.Deferred{
				Name: "wipe", After: []string{"upload"}, Needs: []plan.Need{{Stage: plan.StageDefer, Container: "upload", Name: "upload"}},
			}, "true")
			upload.runHook(0)
			wipe.runHook(0)
			upload.signal(unix.SIGTERM)
			p.wantExit(upload.process, 0)
			wipe.runHook(0) // The kubelet has restarted.
			wipe.finishDeferred(unix.SIGTERM, want, "")
		})
	}
}

func TestGuardedDeferredCommandIsMissedBesideALivingApplication(t *testing.T) {
	p := newPod(t)
	c := p.startDeferred(plan.Deferred{When: onReasons(notice.ReasonScaleDown)}, "echo ran >>log")
	p.startApp(plan.Plan{Announce: true}).runHook(0)
	c.runHook(0)
	c.finishDeferred(unix.SIGTERM, plan.Missed, "app had not exited")
	p.wantLog()
}

func TestGuardedDeferredCommandLooksAgain(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		undoneAt int
		offline  bool
		want     plan.Outcome
		words    string
	}{
		"the owner stays gone":               {want: plan.Succeeded},
		"the owner is back":                  {undoneAt: 1, want: plan.Skipped, words: "the reason Update"},
		"the owner comes back moments later": {undoneAt: 2, want: plan.Skipped, words: "the reason Update"},
		"the controller has gone":            {offline: true, want: plan.Missed, words: "did not confirm"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.answers(func(a *plan.Answer) { a.Notice.Reason, p.undoneAt = notice.ReasonOwnerDeletion, tc.undoneAt })
			c := p.startDeferred(plan.Deferred{When: onReasons(notice.ReasonOwnerDeletion)}, "touch wiped")
			deleted := time.Now()
			c.runHook(0)
			if tc.offline {
				p.endpoint.Close()
			}
			result := c.finishDeferred(unix.SIGTERM, tc.want, tc.words)
			if wiped := exists(p.path("wiped")); wiped != (tc.want == plan.Succeeded) || (wiped && result.StartedAt.Sub(deleted) < timing.LookAgainAfter) {
				t.Errorf("the command ran: %t, with the result %+v for a deletion at %s", wiped, result, deleted)
			}
		})
	}
}

func TestGuardedDeferredCommandIsCancelledOnceItsPlaceIsWantedAgain(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Notice.Reason = notice.ReasonOwnerDeletion })
	c := p.startDeferred(plan.Deferred{When: onReasons(notice.ReasonOwnerDeletion), Timeout: 20 * time.Second}, "echo wiping >>log; sleep 1000")
	c.runHook(0)
	c.signal(unix.SIGTERM)
	p.awaitLog("wiping")
	p.answers(func(a *plan.Answer) {
		a.Notice.Reason, a.Notice.Intention = notice.ReasonUpdate, notice.IntentionRestartInPlace
	})
	c.wantExit(c.process, 0)
	p.reported("upload", "upload", "Cancelled", "the reason Update")
}
