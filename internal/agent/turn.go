//go:build linux

package agent

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/agent/session"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// overdueInterval is how often an idle deferred container checks whether its signal is overdue.
const overdueInterval = time.Second

// awaitDeferredTurn returns when the kubelet stops this sidecar. If the runtime fails the stop of a container
// that has just exited, the kubelet does that only at the deadline. So it also returns when the signal is overdue
// and two checks in a row show that the others have exited.
func (a *agent) awaitDeferredTurn(signals <-chan os.Signal) {
	tick := time.Tick(overdueInterval)
	for checks := 0; checks < 2; {
		select {
		case caught := <-signals:
			if caught == unix.SIGTERM || a.isHookDone() {
				return
			}
		case now := <-tick:
			if s, found := a.hookSession(); found && isOverdue(a.plan, s, now) && a.peersHaveExited(s) {
				checks++
			} else {
				checks = 0
			}
		}
	}
}

// isOverdue reports whether waiting longer would cost the deferred containers their time, in a pod where every exit shows.
func isOverdue(p plan.Plan, s session.Session, now time.Time) bool {
	return p.Defer.AfterAll && s.HookDone && !s.IsRestart() && s.Notice.Deadline.Sub(now) <= p.DeferBudget+3*overdueInterval
}

// peersHaveExited asks for proof, since a free lock alone may mean that a container's preStop hook has yet to take it.
func (a *agent) peersHaveExited(s session.Session) bool {
	return !slices.ContainsFunc(a.plan.Defer.After, func(name string) bool {
		peer := a.files.Of(name)
		finished := slices.ContainsFunc(s.Notice.Containers, func(c notice.Container) bool { return c.Name == name && c.ExitCode != nil })
		return (!finished && !peer.WrittenSince(podfs.Stopping, s.PeersSince())) || peer.IsAlive()
	})
}
