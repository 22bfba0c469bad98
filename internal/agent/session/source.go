//go:build linux

package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"postlude.dev/postlude/internal/agent/noticeclient"
	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/wire/containerrun"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

const (
	containerd = "containerd"
	// minGrace is what the kubelet gives a preStop hook even on a force delete.
	minGrace = time.Second
	// confirmationWait is longer than other waits for the endpoint, since work is missed without this answer.
	confirmationWait = 10 * time.Second
)

// Source gets a container's notice from the endpoint, or else from a
// fresh stamp. With neither, the notice is Unknown.
type Source struct {
	Plan  plan.Plan
	Files podfs.Files
	// Client is nil if there is no endpoint to ask.
	Client *noticeclient.Client
	Node   string
}

// Begin gets the notice of a stop whose grace period began at started.
func (src Source) Begin(ctx context.Context, started time.Time) Session {
	wait := min(timing.NoticeWait, max(src.Plan.Grace/2, timing.NoticeWaitWithStamp))
	if _, fresh := src.stamp(started); fresh && src.Client != nil {
		// An endpoint that is only slow is worth the whole wait: it knows whether the stamp's delete was denied.
		var cancel context.CancelFunc
		ctx, cancel = src.Client.CancelIfUnreachable(ctx, timing.NoticeWaitWithStamp)
		defer cancel()
	}
	s := Session{Container: src.Plan.Container, Began: started, Started: started, Results: pending(src.Plan)}
	if answer, ok := src.ask(ctx, plan.Question{Wait: wait}); ok {
		s.Notice, s.Grace, s.Runtime = answer.Notice, answer.Grace, answer.Runtime
		s.Answered, s.Running, s.Needs, s.Needed = true, answer.Running, answer.Needs, answer.Needed
	} else {
		src.useStampOrUnknown(&s)
	}
	s.Reachable = src.Client != nil && src.Client.Connected()
	s.Grace = max(s.Grace, minGrace)
	s.Notice.Deadline = started.Add(s.Grace)
	if s.Runtime == "" {
		s.Runtime = runtimeFromMounts()
	}
	return s
}

// Refresh asks again for a deferred container whose peers have exited, since their exit codes,
// and some reasons, show only then. It also reads how their actions went, which needs no endpoint.
func (src Source) Refresh(ctx context.Context, s Session) Session {
	wait := timing.NoticeWait
	if s.AwaitsConfirmation(s.Deferred(src.Plan)) && !time.Now().Before(s.ConfirmableAt()) {
		wait = confirmationWait
	} else if !s.Answered {
		wait = timing.NoticeWaitWithStamp
	}
	asked := time.Now()
	if answer, ok := src.ask(ctx, plan.Question{Wait: min(wait, s.Notice.Deadline.Sub(asked)/4), Deferred: true}); ok {
		s.mergeNotice(answer.Notice)
		s.Answered, s.Running, s.Reported = true, answer.Running, answer.Reported
		if answer.Needs != nil {
			s.Needs = answer.Needs
		}
		if answer.Notice.Reason == s.Notice.Reason && !s.IsUnknown() {
			s.ConfirmedAt = asked
		}
	}
	peers := src.peers(s)
	s.Notice = withPeersReason(s.Notice, peers)
	s.PeerActions = peerActions(peers, s.Deferred(src.Plan), s.Notice, s.Reported)
	return s
}

func (src Source) ask(ctx context.Context, question plan.Question) (answer plan.Answer, ok bool) {
	if src.Client == nil {
		return plan.Answer{}, false
	}
	question.Container = src.Plan.Container
	answer, err := src.Client.Ask(ctx, question)
	return answer, err == nil
}

// stamp allows a stamp to lie in the future as well: it is dated by another machine.
func (src Source) stamp(now time.Time) (stamp plan.Stamp, fresh bool) {
	stamp, found := src.Files.Stamp()
	return stamp, found && now.Sub(stamp.At).Abs() < plan.StampFreshness
}

// Unknown returns the notice of a stop that began at started, and of which nothing else is known.
func (src Source) Unknown(started time.Time) notice.Notice {
	return notice.Notice{
		Deadline:  started.Add(max(src.Plan.Grace, minGrace)),
		Reason:    notice.ReasonUnknown,
		Intention: notice.IntentionUnknown,
		// This may be a restart, and the pod's UID is the id of the pod's own end.
		ID:          fmt.Sprintf("%s-%s-%d", src.Files.Projected(plan.FileUID), src.Plan.Container, containerrun.Started().UnixMilli()),
		Kind:        "Pod",
		Namespace:   src.Files.Projected(plan.FileNamespace),
		Name:        src.Files.Projected(plan.FileName),
		Node:        src.Node,
		Labels:      podfs.ParseMap(src.Files.Projected(plan.FileLabels)),
		Annotations: plan.NoticeAnnotations(podfs.ParseMap(src.Files.Projected(plan.FileAnnotations))),
	}
}

// useStampOrUnknown fills in a session that got no answer.
func (src Source) useStampOrUnknown(s *Session) {
	stamp, fresh := src.stamp(s.Started)
	s.Notice, s.Grace, s.GraceAssumed, s.Runtime = src.Unknown(s.Started), src.Plan.Grace, !fresh, stamp.Runtime
	if n := &s.Notice; fresh {
		n.Reason, n.Intention, n.ID = stamp.Reason, stamp.Intention, cmp.Or(src.Files.Projected(plan.FileUID), n.ID)
		n.Message, n.Actor, s.Grace = stamp.Message, stamp.Actor, stamp.Grace
	}
}

// runtimeFromMounts recognises containerd's CRI plugin by the directory from
// which it mounts /etc/hostname. Docker uses containerd, but not that plugin.
func runtimeFromMounts() string {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return ""
	}
	for line := range bytes.Lines(mounts) {
		if bytes.Contains(line, []byte("/io.containerd.grpc.v1.cri/sandboxes/")) && bytes.Contains(line, []byte(" /etc/hostname ")) {
			return containerd
		}
	}
	return ""
}
