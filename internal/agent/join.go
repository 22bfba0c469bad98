//go:build linux

package agent

import (
	"context"
	"errors"
	"time"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/containerrun"
)

// forgottenAfter is how long past its deadline a stop is taken never to have come: a kubelet
// that restarts between the preStop hook of a failed probe and its signal forgets about it.
const forgottenAfter = time.Minute

// joinSession returns the preStop hook's session to a container's first process, or begins one where the hook left none.
func (a *agent) joinSession(ctx context.Context) (s session.Session, hookRan bool) {
	a.connect()
	if s, hookRan = a.hookSession(); hookRan {
		return s, true
	}
	if began, unsaved := a.hookMark(podfs.HookBegan); unsaved {
		// The hook has reported its own results, and has done the waiting for the controller.
		ctx, cancel := context.WithTimeout(ctx, briefWait)
		defer cancel()
		s = a.source().Begin(ctx, began)
		warn(podfs.Save(a.files, podfs.Notice, s.NoticeWithResults()))
		return s, true
	}
	s = a.source().Begin(ctx, time.Now())
	unhooked := s.WithoutHook(a.plan)
	if err := podfs.Save(a.files, podfs.Notice, unhooked.NoticeWithResults()); err != nil {
		warn(err)
		return s, false // A hook could have left no trace either.
	}
	return unhooked, false
}

// isHookDone is how the image's STOPSIGNAL is recognised: it is the signal that follows the preStop hook.
func (a *agent) isHookDone() bool {
	s, found := a.hookSession()
	_, ended := a.hookMark(podfs.HookEnded)
	return (found && s.HookDone) || ended
}

func (a *agent) hookSession() (s session.Session, found bool) {
	s, found = podfs.Load[session.Session](a.files, podfs.Session)
	return s, found && time.Since(s.Notice.Deadline) < forgottenAfter
}

// markUnsaved shows how far the preStop hook has come, where its session cannot be saved.
func (a *agent) markUnsaved(s session.Session) error {
	var err error
	if _, marked := a.hookMark(podfs.HookBegan); !marked {
		err = a.files.Mark(podfs.HookBegan)
	}
	if s.HookDone {
		err = errors.Join(err, a.files.Mark(podfs.HookEnded))
	}
	return err
}

func (a *agent) hookMark(kind podfs.Kind) (at time.Time, found bool) {
	at, found = a.files.WrittenAt(kind)
	return at, found && !at.Before(containerrun.Started()) && time.Since(at.Add(a.plan.Grace)) < forgottenAfter
}
