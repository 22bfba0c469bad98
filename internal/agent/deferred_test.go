//go:build linux

package agent

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func (p *pod) startDeferred(d plan.Deferred, script string) *container {
	p.Helper()
	d.Name, d.After = cmp.Or(d.Name, "upload"), append([]string{"app"}, d.After...)
	c := p.start(plan.Plan{Container: d.Name, Announce: true, Defer: &d}, "agent", plan.CommandDefer, "--", "sh", "-c", script)
	p.await("the deferred container to idle", podfs.Files{RunDir: p.path("run"), Container: d.Name}.IsAlive)
	return c
}

// finishDeferred signals the container and returns its termination message.
func (c *container) finishDeferred(signal unix.Signal, want plan.Outcome, words string) (result plan.Result) {
	c.Helper()
	c.signal(signal)
	c.wantExit(c.process, 0)
	c.must(json.Unmarshal([]byte(c.read("termination-log")), &result))
	if result.Outcome != want || !strings.Contains(result.Message, words) {
		c.Errorf("the termination message is %+v, want %s: %s", result, want, words)
	}
	return result
}

func TestDeferredCommandRunsOnTheImagesStopSignalAndNeverFailsTheContainer(t *testing.T) {
	p := newPod(t)
	c := p.startDeferred(plan.Deferred{}, `echo "$KUBE_DELETE_REASON" | tee -a log; exit 3`)
	c.runHook(0)
	p.reported("upload", "upload", plan.Pending, "")
	p.wantLog()

	result := c.finishDeferred(unix.SIGQUIT, plan.Failed, "code 3")
	p.reported("upload", "upload", plan.Failed, "code 3")
	if result.Output != "ScaleDown\n" || p.read("output") != result.Output {
		t.Errorf("the result has the output %q and the container's log %q", result.Output, p.read("output"))
	}
}

func TestDeferredCommandIsKilledAtItsTimeout(t *testing.T) {
	c := newPod(t).startDeferred(plan.Deferred{Timeout: 100 * time.Millisecond}, "sleep 1000")
	c.runHook(0)
	c.finishDeferred(unix.SIGTERM, plan.TimedOut, "raise its timeout")
}

func TestDeferredCommandIsSkipped(t *testing.T) {
	t.Parallel()
	reason := func(r notice.Reason) func(*container) {
		return func(c *container) { c.answers(func(a *plan.Answer) { a.Notice.Reason = r }) }
	}
	for want, tc := range map[string]struct {
		before func(*container)
		noHook bool
	}{
		"app had not exited": {before: func(c *container) { c.startApp(plan.Plan{Announce: true}).runHook(0) }},
		"had not exited within": {before: func(c *container) {
			c.startApp(plan.Plan{Announce: true}).runHook(0)
			c.emptyRunDir()
		}},
		"is in when.except":      {before: reason(notice.ReasonFailure)},
		"is restarting":          {before: reason(notice.ReasonContainerRestart)},
		"nothing shows that the": {before: reason(notice.ReasonUnknown), noHook: true},
	} {
		t.Run(want, func(t *testing.T) {
			p := newPod(t)
			c := p.startDeferred(plan.Deferred{When: &plan.When{ExceptReasons: []notice.Reason{notice.ReasonFailure}}}, "echo ran >>log")
			tc.before(c)
			if !tc.noHook {
				c.runHook(0)
			}
			c.finishDeferred(unix.SIGTERM, plan.Skipped, want)
			p.wantLog()
		})
	}
}

func TestDeferredCommandIsSkippedOnceTheGracePeriodHasRunOut(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Grace = time.Second })
	c := p.startDeferred(plan.Deferred{}, "echo ran >>log")
	c.runHook(0)
	var n notice.Notice
	p.must(json.Unmarshal([]byte(p.read("run/upload.notice.json")), &n))
	p.await("the deadline", func() bool { return time.Now().After(n.Deadline) })
	c.finishDeferred(unix.SIGTERM, plan.Skipped, "had run out")
}

func TestDeferredCommandLearnsMoreButAKnownReasonNeverChanges(t *testing.T) {
	t.Parallel()
	for first, want := range map[notice.Reason]string{notice.ReasonUnknown: "Completion", notice.ReasonDeletion: "Deletion"} {
		t.Run(string(first), func(t *testing.T) {
			p := newPod(t)
			p.answers(func(a *plan.Answer) {
				a.Notice.Reason = first
				p.refined = new(*a)
				p.refined.Notice.Reason = notice.ReasonCompletion
				p.refined.Notice.Containers = []notice.Container{{Name: "app", ExitCode: new(int32(0))}}
			})
			c := p.startDeferred(plan.Deferred{}, `echo "$KUBE_DELETE_REASON" >>log; grep -q '"exitCode":0' "$KUBE_DELETE_FILE"`)
			c.runHook(0)
			c.finishDeferred(unix.SIGTERM, plan.Succeeded, "")
			p.wantLog(want)
		})
	}
}

func TestDeferredCommandFallsBackOnAPeersNotice(t *testing.T) {
	p := newPod(t)
	c, app := p.startDeferred(plan.Deferred{}, `echo "$KUBE_DELETE_REASON" >>log`), p.startApp(plan.Plan{Announce: true})
	p.write("pod/"+plan.FileToken, "refused")
	c.runHook(0)
	p.write("pod/"+plan.FileToken, "token")
	app.runHook(0)
	p.endpoint.Close()
	p.write("app.exit", "")
	p.wantExit(app.process, 0)
	c.finishDeferred(unix.SIGTERM, plan.Succeeded, "")
	p.wantLog("app done", "ScaleDown")
}

// emptyRunDir does what an application may do to /dev/shm.
func (p *pod) emptyRunDir() {
	p.Helper()
	files, err := filepath.Glob(p.path("run/*"))
	p.must(err)
	for _, file := range files {
		p.must(os.Remove(file))
	}
}

func TestDeferredCommandGoesByTheRecordWhereFilesWereRemoved(t *testing.T) {
	t.Parallel()
	for reported, want := range map[plan.Outcome]plan.Outcome{plan.Succeeded: plan.Succeeded, plan.Failed: plan.Missed, "": plan.Missed} {
		t.Run("reported "+string(reported), func(t *testing.T) {
			p := newPod(t)
			if reported != "" {
				p.answers(func(a *plan.Answer) {
					a.Reported = []notice.Action{{Name: "leave", Stage: string(plan.StageStep), Container: "app", Result: string(reported)}}
				})
			}
			c := p.startDeferred(plan.Deferred{Needs: []plan.Need{named("leave")}}, "true")
			c.runHook(0)
			p.emptyRunDir()
			c.finishDeferred(unix.SIGTERM, want, "")
		})
	}
}

func FuzzTerminationMessageFitsAndStaysJSON(f *testing.F) {
	f.Add(strings.Repeat("\x01<", 1024), "exited with code 3")
	f.Add(strings.Repeat("行", 600), strings.Repeat("é", 600))
	f.Fuzz(func(t *testing.T, output, message string) {
		const limit = 400
		data, err := encodeWithin(plan.Result{Name: "upload", Outcome: plan.Failed, Output: output, Message: message}, limit)
		var result plan.Result
		if err != nil || len(data) > limit || json.Unmarshal(data, &result) != nil || result.Outcome != plan.Failed {
			t.Errorf("got %q, %v", data, err)
		}
	})
}

// A kubelet whose runtime failed the stop of an exited container signals sidecars only at the deadline.
func TestDeferredCommandRunsInTimeWithoutTheKubeletsSignal(t *testing.T) {
	p := newPod(t)
	p.answers(func(a *plan.Answer) { a.Grace = time.Hour })
	app := p.startApp(plan.Plan{Announce: true})
	d := plan.Deferred{Name: "upload", After: []string{"app"}, AfterAll: true}
	c := p.start(plan.Plan{Container: d.Name, Announce: true, DeferBudget: time.Hour, Defer: &d}, "agent", plan.CommandDefer, "--", "sh", "-c", "echo ran >>log")
	p.await("the deferred container to idle", podfs.Files{RunDir: p.path("run"), Container: d.Name}.IsAlive)
	app.runHook(0)
	c.runHook(0)
	app.signal(unix.SIGKILL)
	c.wantExit(c.process, 0)
	p.wantLog("ran")
}

func TestIsOverdue(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		change func(*plan.Plan, *session.Session)
		want   bool
	}{
		"only the budget is left":      {func(*plan.Plan, *session.Session) {}, true},
		"the kubelet still has time":   {func(_ *plan.Plan, s *session.Session) { s.Notice.Deadline = now.Add(time.Minute) }, false},
		"a container has no agent":     {func(p *plan.Plan, _ *session.Session) { p.Defer.AfterAll = false }, false},
		"the preStop hook still runs":  {func(_ *plan.Plan, s *session.Session) { s.HookDone = false }, false},
		"only this container restarts": {func(_ *plan.Plan, s *session.Session) { s.Notice.Reason = notice.ReasonContainerRestart }, false},
	} {
		p := plan.Plan{DeferBudget: 10 * time.Second, Defer: &plan.Deferred{AfterAll: true}}
		s := session.Session{HookDone: true, Notice: notice.Notice{Reason: notice.ReasonDeletion, Deadline: now.Add(p.DeferBudget)}}
		if c.change(&p, &s); isOverdue(p, s, now) != c.want {
			t.Errorf("%s: overdue is not %t", name, c.want)
		}
	}
}
