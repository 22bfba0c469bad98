//go:build linux

package session

import (
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

// labelStatefulSetPod is on every pod of a StatefulSet, and on no pod of a Deployment.
const labelStatefulSetPod = "statefulset.kubernetes.io/pod-name"

// Refusal says that an action does not run, and why. It is zero for one that runs.
type Refusal struct {
	// Outcome is Skipped or Missed.
	Outcome plan.Outcome
	Why     string
}

// Refuses reports whether the action does not run.
func (r Refusal) Refuses() bool { return r.Outcome != "" }

// Result returns the result of the action that was refused.
func (r Refusal) Result(stage plan.Stage, name string) plan.Result {
	return plan.Result{Stage: stage, Name: name, Outcome: r.Outcome, Message: r.Why}
}

// blocked refuses an action that matches the notice and cannot run.
func blocked(guarded bool, obstacle string) Refusal {
	if guarded {
		return Refusal{plan.Missed, obstacle}
	}
	return Refusal{plan.Skipped, obstacle}
}

// AdmitStep decides whether the next step runs. obstacle, unless it is empty, says why it cannot.
func (s Session) AdmitStep(step plan.Step, obstacle string) Refusal {
	if why := step.Excludes(s.Notice.Reason, s.Notice.Intention); why != "" {
		return Refusal{plan.Skipped, why}
	}
	if why := plan.Unmet(step.Needs, s.NoticeWithResults()); why != "" {
		return Refusal{plan.Missed, why}
	}
	if obstacle != "" {
		return blocked(step.IsGuarded(), obstacle)
	}
	return Refusal{}
}

// WithoutHook returns the session of a container whose steps and own preStop hook will never run.
func (s Session) WithoutHook(p plan.Plan) Session {
	s.Results = slices.Clone(s.Results)
	for i, result := range s.Results {
		owed := slices.ContainsFunc(p.Steps, func(step plan.Step) bool {
			return step.Name == result.Name && step.IsGuarded() && step.Excludes(s.Notice.Reason, s.Notice.Intention) == ""
		})
		if result.Stage == plan.StageStep {
			s.Results[i] = blocked(owed, "the container was signalled without its preStop hook, which was lost or never started").Result(result.Stage, result.Name)
		}
	}
	return s
}

// BlockDeferred refuses a deferred container that cannot run.
func (s Session) BlockDeferred(d plan.Deferred, obstacle string) Refusal {
	return blocked(d.When.Guards() && d.When.Excludes(s.Notice.Reason, s.Notice.Intention) == "", obstacle)
}

// AdmitDeferred decides whether a deferred container runs, in a session that [Source.Refresh] has returned.
func (s Session) AdmitDeferred(d plan.Deferred) Refusal {
	followsScaleDown := s.followsScaleDown(d)
	if why := d.When.Excludes(s.Notice.Reason, s.Notice.Intention); why != "" && !followsScaleDown {
		return Refusal{plan.Skipped, why}
	}
	if why := plan.Unmet(d.Needs, s.NoticeWithResults()); why != "" && !followsScaleDown {
		return Refusal{plan.Missed, why}
	}
	initializing := slices.IndexFunc(d.InitContainers, func(name string) bool { return slices.Contains(s.Running, name) })
	switch {
	case initializing >= 0 && d.When.Guards():
		return Refusal{plan.Missed, fmt.Sprintf("init container %s was running, and nothing shows when it has exited", d.InitContainers[initializing])}
	case !s.AwaitsConfirmation(d):
		return Refusal{}
	case !s.ConfirmableAt().Before(s.Notice.Deadline):
		return Refusal{plan.Missed, fmt.Sprintf("%s can be confirmed only after %s, and the grace period is %s; raise terminationGracePeriodSeconds",
			s.Notice.Reason, timing.LookAgainAfter, s.Grace)}
	}
	return Refusal{plan.Missed, fmt.Sprintf("the controller did not confirm that the reason is still %s; "+
		"see that the pod can reach it, or add Unknown to when.reasons if running regardless is safe", s.Notice.Reason)}
}

// ConfirmableAt is when an owner that is being replaced has had the time to come back.
func (s Session) ConfirmableAt() time.Time { return s.Began.Add(timing.LookAgainAfter) }

// AwaitsConfirmation reports whether a guarded deferred container would run on a
// reason that may be out of date, and that the endpoint has not checked late enough.
func (s Session) AwaitsConfirmation(d plan.Deferred) bool {
	runsFor := func(reason notice.Reason, intention notice.Intention) bool {
		return d.When.Excludes(reason, intention) == ""
	}
	n := s.Notice
	_, isMember := n.Labels[labelStatefulSetPod]
	mayChange := plan.MayBecomeUpdate(n) && (n.Reason != notice.ReasonScaleDown || isMember)
	runsRegardless := runsFor(notice.ReasonUnknown, notice.IntentionUnknown) ||
		(runsFor(notice.ReasonUpdate, notice.IntentionRestartInPlace) && runsFor(notice.ReasonUpdate, notice.IntentionRestartElsewhere))
	return d.When.Guards() && runsFor(n.Reason, n.Intention) && mayChange && !runsRegardless && !s.followsScaleDown(d) &&
		s.ConfirmedAt.Before(s.ConfirmableAt())
}

// followsScaleDown reports whether the container follows up work that has succeeded for a ScaleDown.
// That stands even if the scale-down is undone: a member that has left cannot come back with its old data.
func (s Session) followsScaleDown(d plan.Deferred) bool {
	told := s.NoticeWithResults()
	if s.BeforeUpdate != nil {
		told.Reason, told.Intention = s.BeforeUpdate.Reason, s.BeforeUpdate.Intention
	}
	return told.Reason == notice.ReasonScaleDown && d.When.Guards() && d.When.Excludes(told.Reason, told.Intention) == "" &&
		plan.Fulfilled(d.Needs, told)
}
