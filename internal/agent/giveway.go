//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"postlude.dev/postlude/internal/agent/child"
	"postlude.dev/postlude/internal/agent/memory"
	"postlude.dev/postlude/internal/agent/step"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
)

// What must be left under the container's memory limit once the agent has started. Each is the agent's own need and
// a margin for the application. The kernel would kill the application and not the agent, and under cgroup v2 both.
const (
	roomToWork    = 5 << 20
	roomToConnect = 2 << 20
)

// briefWait is the most that the controller may delay a stop in which the agent is short of memory or of space.
const briefWait = timing.NoticeWaitWithStamp

// room is how much memory the agent could take. A deferred container has no application to take it from.
func (a *agent) room() int64 {
	if a.plan.Defer != nil {
		return memory.Unlimited
	}
	return memory.Room(a.cgroups, a.container.Proc)
}

// giveWay is the preStop hook of a container with too little room: the container stops as it would without a policy.
// If the controller could not be told why, the container's termination message says so. A container may
// keep that message elsewhere or replace it, so the hook also fails, unless a command takes its place.
func (a *agent) giveWay(ctx context.Context, started time.Time, room int64) error {
	why := fmt.Sprintf("the container had %.1f MiB of memory left, too little for Postlude's agent; raise its memory limit", float64(room)/(1<<20))
	brief, cancel := context.WithDeadline(ctx, started.Add(briefWait))
	defer cancel()
	a.connect()
	h := a.openHook(a.source().Begin(brief, started))
	h.runSteps(ctx, why)
	h.report.Diagnose("its preStop hook could not carry out the policy, since " + why)

	own, ownIsDue := h.dueOwnHook()
	if ownIsDue {
		h.report.Set(runningResult(plan.StageStep, own.Name))
	}
	if h.stopsInHook() && !h.wasAskedToStop() {
		stop := runningResult(plan.StageStop, plan.StopName)
		stop.Outcome, stop.FinishedAt, stop.Message = plan.Failed, stop.StartedAt, why+usualSignalInstead
		h.report.Set(stop)
	}
	var err error
	if told := h.report.FlushWithin(brief); !told && h.plan.Endpoint != nil {
		err = errors.New(why)
		warn(leaveMessage(a.terminationLog, plan.GaveWayPrefix+why+"\n"))
	}
	if ownIsDue && own.Exec != nil {
		h.save()
		// In this process's place, the command has all the memory that it would have had without the agent.
		return child.Become(own.Exec.Command, step.Environ(*own.Exec, h.session.Notice, h.files))
	}
	if ownIsDue {
		err = errors.Join(err, h.runOwnHook(ctx, own))
	}
	h.session.HookDone = true
	h.save()
	return err
}

// leaveMessage writes the container's termination message, unless it has one or its file is elsewhere.
func leaveMessage(path, message string) error {
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		return os.WriteFile(path, []byte(message), 0o644)
	}
	return nil
}
