package podrecord

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

var onScaleDown = &v1alpha1.When{Reasons: []v1alpha1.Reason{"ScaleDown", "ScaleToZero"}}

// drainAndWipe guards the step of [runningPod], any further steps, and a hook.
func drainAndWipe(pod *corev1.Pod, wipeNeeds []string, more ...string) needs.Sequence {
	entry := v1alpha1.ContainerPolicy{Name: "*"}
	for _, name := range append([]string{"drain"}, more...) {
		entry.Steps = append(entry.Steps, v1alpha1.Step{Name: name, When: onScaleDown, Exec: &v1alpha1.ExecAction{}})
	}
	return needs.OfPod(v1alpha1.TerminationPolicySpec{
		Containers: []v1alpha1.ContainerPolicy{entry},
		Cleanup:    []v1alpha1.Hook{{Name: "wipe", When: onScaleDown, Needs: wipeNeeds}},
	}, &pod.Spec)
}

// stoppedFor returns the stored record of a pod that has exited after reporting this outcome of its step.
func stoppedFor(t *testing.T, reason notice.Reason, step plan.Outcome, code int32, second int) (*v1alpha1.Termination, *corev1.Pod) {
	pod := runningPod(t)
	deleteWith(pod, 30)
	rec := begin(pod, "", reason)
	rec.ResourceVersion = "1"
	Apply(rec, report(step, plan.Succeeded), began)
	exit(pod, code, "", second)
	AwaitStop(rec, Observation{Pod: pod, Now: at(40)})
	return rec, pod
}

func TestOwedWorkThatDidNotHappenFailsTheRecord(t *testing.T) {
	for name, c := range map[string]struct {
		reason   notice.Reason
		step     plan.Outcome
		exitedAt int
		lacking  []string
		unstored bool
		want     string
		phase    v1alpha1.Phase
	}{
		"it ran":                           {step: plan.Succeeded, want: "Succeeded Succeeded", phase: v1alpha1.PhaseSucceeded},
		"it was for another reason":        {reason: notice.ReasonUpdate, step: plan.Skipped, lacking: []string{"new"}, want: "Skipped Succeeded", phase: v1alpha1.PhaseSucceeded},
		"the pod was told Unknown":         {step: plan.Skipped, want: "Missed Succeeded", phase: v1alpha1.PhaseFailed},
		"the container was not running":    {step: plan.Pending, exitedAt: -60, want: "Missed Succeeded", phase: v1alpha1.PhaseFailed},
		"the pod is outdated":              {step: plan.Succeeded, lacking: []string{"new"}, want: "Succeeded Succeeded Missed", phase: v1alpha1.PhaseFailed},
		"the pod never reported":           {step: plan.Pending, exitedAt: 2, want: "Unknown Succeeded", phase: v1alpha1.PhaseFailed},
		"it stopped while nobody answered": {step: plan.Pending, exitedAt: 2, unstored: true, want: "Missed Succeeded", phase: v1alpha1.PhaseFailed},
	} {
		t.Run(name, func(t *testing.T) {
			if c.reason == "" {
				c.reason = notice.ReasonScaleDown
			}
			rec, pod := stoppedFor(t, c.reason, c.step, 0, c.exitedAt)
			if c.unstored {
				rec.ResourceVersion = ""
			}
			sequence := drainAndWipe(pod, nil, c.lacking...)
			AddMissing(rec, sequence)
			MarkOwed(rec, sequence)
			if record.Finish(rec, at(40)); results(rec) != c.want || rec.Status.Phase != c.phase {
				t.Errorf("got %q and %s", results(rec), rec.Status.Phase)
			}
			if awaits := AwaitsReport(rec, sequence); awaits != (rec.Status.Actions[0].Result == v1alpha1.ResultUnknown) {
				t.Errorf("a report is awaited: %t", awaits)
			}
		})
	}
}

func TestAnUndoneScaleDownKeepsAHookOnlyIfTheMemberHasLeft(t *testing.T) {
	revised := reason.Verdict{Reason: notice.ReasonUpdate, Intention: notice.IntentionRestartInPlace}
	for name, c := range map[string]struct {
		reason            notice.Reason
		step              plan.Outcome
		needs             []string
		noFinalizer, kept bool
	}{
		"it has left":                 {reason: notice.ReasonScaleDown, step: plan.Succeeded, kept: true},
		"its leave failed":            {reason: notice.ReasonScaleDown, step: plan.Failed},
		"its leave was missed":        {reason: notice.ReasonScaleDown, step: plan.Skipped},
		"the hook needs nothing":      {reason: notice.ReasonScaleDown, step: plan.Succeeded, needs: []string{}},
		"the successor does not wait": {reason: notice.ReasonScaleDown, step: plan.Succeeded, noFinalizer: true},
		"a scale to zero never does":  {reason: notice.ReasonScaleToZero, step: plan.Succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			rec, pod := stoppedFor(t, c.reason, c.step, 0, 2)
			rec.Status.NoFinalizer = c.noFinalizer
			sequence := drainAndWipe(pod, c.needs)
			MarkOwed(rec, sequence)
			Undo(rec, sequence, revised)
			MarkOwed(rec, sequence)
			if withdrawn := Withdrawn(rec, sequence, sequence[1], revised); withdrawn == c.kept || (reasonOf(rec) == c.reason) != c.kept {
				t.Errorf("the reason is %s, and the hook is withdrawn: %t", reasonOf(rec), withdrawn)
			}
			if rec.Status.Actions[0].Result == v1alpha1.ResultMissed {
				t.Error("a step that no longer matches is still Missed")
			}
		})
	}
}

func TestAnUndoneScaleDownWipesNothingOnTheStrengthOfOtherWork(t *testing.T) {
	for name, c := range map[string]struct {
		step  *v1alpha1.When
		hooks []v1alpha1.Hook
		want  v1alpha1.Result
	}{
		"a step that every stop runs is no leave": {nil, []v1alpha1.Hook{{Name: "wipe", When: onScaleDown, Needs: []string{"drain"}}}, ""},
		"a member that has left is not forgotten": {onScaleDown, []v1alpha1.Hook{
			{Name: "notify", When: onScaleDown, Needs: []string{}}, {Name: "wipe", When: onScaleDown},
		}, v1alpha1.ResultMissed},
	} {
		rec, pod := stoppedFor(t, notice.ReasonScaleDown, plan.Succeeded, 0, 2)
		steps := []v1alpha1.Step{{Name: "drain", When: c.step, Exec: &v1alpha1.ExecAction{}}}
		sequence := needs.OfPod(v1alpha1.TerminationPolicySpec{Containers: []v1alpha1.ContainerPolicy{{Name: "*", Steps: steps}}, Cleanup: c.hooks}, &pod.Spec)
		Undo(rec, sequence, reason.Verdict{Reason: notice.ReasonUpdate, Intention: notice.IntentionRestartInPlace})
		var wipe v1alpha1.Result
		if action := record.FindAction(rec, v1alpha1.StageCleanup, "", "wipe"); action != nil {
			wipe = action.Result
		}
		if reasonOf(rec) != notice.ReasonUpdate || wipe != c.want {
			t.Errorf("%s: the reason is %s, and the wipe is %q", name, reasonOf(rec), wipe)
		}
	}
}

func TestAPrepareHookIsMissedIfItsReasonComesTooLate(t *testing.T) {
	rec, pod := stoppedFor(t, notice.ReasonScaleDown, plan.Succeeded, 0, 3)
	leave := v1alpha1.PrepareHook{Name: "leave", When: onScaleDown, Job: &v1alpha1.JobHook{}}
	record.DropAction(record.ListAction(rec, v1alpha1.StagePrepare, "leave"), record.When(leave.When).Excludes(notice.ReasonEviction, ""), began)
	MarkOwed(rec, Sequence(rec, v1alpha1.TerminationPolicySpec{Prepare: []v1alpha1.PrepareHook{leave}}, pod))
	if got := record.FindAction(rec, v1alpha1.StagePrepare, "", "leave"); got.Result != v1alpha1.ResultMissed {
		t.Errorf("the leave is %s (%s)", got.Result, got.Message)
	}
}
