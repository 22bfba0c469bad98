//go:build linux

// Package session finds out why and until when a container is being stopped, decides which
// actions run, and carries that from the preStop hook to the processes that finish the stop.
package session

import (
	"slices"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// peerSkew is how far apart the preStop hooks of one pod's containers may start and
// still be taken for the same stop.
const peerSkew = 2 * time.Second

// Session is one stop of one container.
type Session struct {
	Container string `json:"container"`
	// Notice has the container's deadline, and the prepare hooks as its actions. [Session.NoticeWithResults] adds the others.
	Notice notice.Notice `json:"notice"`
	// BeforeUpdate is what the notice said before it became Update.
	BeforeUpdate *Cause `json:"undone,omitempty"`
	// ConfirmedAt is when a deferred container last asked, and got the same reason.
	ConfirmedAt time.Time `json:"confirmedAt,omitzero"`
	// Began is when the first preStop hook of this stop started, and Started when the latest did.
	Began   time.Time     `json:"began"`
	Started time.Time     `json:"started"`
	Grace   time.Duration `json:"grace"`
	// GraceAssumed says that Grace is only the pod's own, which a delete or a probe may have replaced with a longer one.
	GraceAssumed bool `json:"guessed,omitempty"`
	// Reachable says that the endpoint accepted a connection, though it may have been too slow to answer.
	Reachable bool `json:"reachable,omitempty"`
	// Answered says that the notice came from the endpoint. Only then is Running known.
	Answered bool     `json:"online,omitempty"`
	Running  []string `json:"running,omitempty"`
	// Needs, Needed and Reported are as in [plan.Answer].
	Needs    map[string][]plan.Need `json:"needs,omitempty"`
	Needed   []string               `json:"needed,omitempty"`
	Reported []notice.Action        `json:"reported,omitempty"`
	// Runtime is empty if it is not known.
	Runtime string        `json:"runtime,omitempty"`
	Results []plan.Result `json:"results,omitempty"`
	// PeerActions are those of the containers that have exited before a deferred one.
	PeerActions []notice.Action `json:"peerActions,omitempty"`
	// HookDone says that the steps and the container's own preStop hook are over.
	HookDone bool `json:"hookDone,omitempty"`
}

// Cause is the part of a notice that decides which actions run.
type Cause struct {
	Reason    notice.Reason    `json:"reason"`
	Intention notice.Intention `json:"intention"`
}

// NoticeWithResults returns the notice for the next action, which lists those that came before it.
func (s Session) NoticeWithResults() notice.Notice {
	told := s.Notice
	told.Actions = slices.Concat(s.Notice.Actions, s.PeerActions)
	for _, result := range s.Results {
		if result.Outcome.Open() {
			break
		}
		told.Actions = append(told.Actions, s.action(result))
	}
	return told
}

func (s Session) action(result plan.Result) notice.Action {
	return notice.Action{Name: result.Name, Stage: string(result.Stage), Container: s.Container, Result: string(result.Outcome)}
}

// Deferred returns the plan's deferred container, with its needs under the policy as it stands.
func (s Session) Deferred(p plan.Plan) plan.Deferred { return *p.WithNeeds(s.Needs).Defer }

// IsRestart reports whether only this container is known to be stopping.
func (s Session) IsRestart() bool { return s.Notice.Reason == notice.ReasonContainerRestart }

// IsUnknown reports whether the reason is Unknown.
func (s Session) IsUnknown() bool { return s.Notice.Reason == notice.ReasonUnknown }

// WaitsForOutput reports whether the runtime is known to treat a preStop hook as
// running for as long as any process holds its standard output.
func (s Session) WaitsForOutput() bool { return s.Runtime == containerd }

// IsReliedOn reports whether a later action may depend on the step's result. Only the
// endpoint knows what the policy's hooks name, so without its answer that is true of all work.
func (s Session) IsReliedOn(step plan.Step) bool {
	return step.IsGuarded() || slices.Contains(s.Needed, step.Name) || (step.IsWork() && !s.Answered)
}

// PeersSince is the time from which another container's files belong to this stop.
func (s Session) PeersSince() time.Time { return s.Started.Add(-peerSkew) }

// Result returns the state of one action, which is Pending if it has none yet.
func (s Session) Result(stage plan.Stage, name string) plan.Result {
	i := slices.IndexFunc(s.Results, func(r plan.Result) bool { return r.Stage == stage && r.Name == name })
	if i < 0 {
		return plan.Result{Stage: stage, Name: name, Outcome: plan.Pending}
	}
	return s.Results[i]
}

// Continues reports whether s is the same stop as an earlier session of this
// run of the container. A restarted kubelet runs the preStop hook a second time.
func (s Session) Continues(earlier Session) bool {
	if s.Answered && earlier.Answered {
		return s.Notice.ID == earlier.Notice.ID
	}
	return s.Started.Before(earlier.Notice.Deadline)
}

// Resume takes over what an earlier preStop hook of the same stop found out and finished. An action
// that was cut short is considered again, and so is one that did not run if that hook was cut short.
func (s Session) Resume(earlier Session) Session {
	latest := s.Notice
	s.Notice, s.BeforeUpdate, s.Began, s.PeerActions = earlier.Notice, earlier.BeforeUpdate, earlier.Began, earlier.PeerActions
	s.Notice.Deadline = latest.Deadline
	s.mergeNotice(latest)
	if !s.Answered {
		s.Needs, s.Needed = earlier.Needs, earlier.Needed
	}
	s.Results = slices.Clone(s.Results)
	for i, pending := range s.Results {
		switch old := earlier.Result(pending.Stage, pending.Name); old.Outcome {
		case plan.Succeeded, plan.Failed, plan.TimedOut:
			s.Results[i] = old
		case plan.Skipped, plan.Missed:
			if earlier.HookDone {
				s.Results[i] = old
			}
		}
	}
	return s
}

// mergeNotice applies a later notice of the same stop. The reason changes only away from Unknown, or to Update.
func (s *Session) mergeNotice(later notice.Notice) {
	first := s.Notice
	undone := plan.MayBecomeUpdate(first) && later.Reason == notice.ReasonUpdate
	if undone && s.BeforeUpdate == nil {
		s.BeforeUpdate = &Cause{first.Reason, first.Intention}
	}
	if undone || s.IsUnknown() {
		s.Notice = later
	}
	if len(later.Containers) > 0 {
		s.Notice.Containers = later.Containers
	}
	if len(later.Actions) > 0 {
		s.Notice.Actions = later.Actions
	}
	s.Notice.Deadline = first.Deadline
}

// pending lists every action of a plan, in the order in which they run.
func pending(p plan.Plan) []plan.Result {
	var results []plan.Result
	add := func(stage plan.Stage, name string) {
		results = append(results, plan.Result{Stage: stage, Name: name, Outcome: plan.Pending})
	}
	for _, step := range p.Steps {
		add(plan.StageStep, step.Name)
	}
	if p.OwnHook != nil {
		add(plan.StageStep, plan.OwnHookName)
	}
	if p.Stop != nil {
		add(plan.StageStop, plan.StopName)
	}
	if p.Defer != nil {
		add(plan.StageDefer, p.Defer.Name)
	}
	return results
}
