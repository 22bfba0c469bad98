package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/notice"
)

// overdueAfter is how long past its deadline a wait suggests that no controller is running.
const overdueAfter = 30 * time.Second

// Tip is a piece of advice, with the commands that follow it.
type Tip struct {
	Text     string
	Commands []string
}

// Advice writes tips, each once. Commands are not wrapped, so that they can be pasted.
func Advice(s *screen.Screen, tips []Tip) {
	if len(tips) > 0 {
		heading(s, "Advice")
	}
	for i, tip := range tips {
		if slices.ContainsFunc(tips[:i], func(earlier Tip) bool { return earlier.Text == tip.Text }) {
			continue
		}
		s.Hang(screen.Plain.Of("  - "), screen.Plain.Of(tip.Text))
		for _, command := range tip.Commands {
			s.Line(screen.Plain.Of("      " + command))
		}
	}
}

// advise says what a person might do about a record, the most pressing first.
func advise(rec *v1alpha1.Termination, now time.Time) []Tip {
	status, tips := rec.Status, slices.Concat(missedAdvice(rec), HeldAdvice(rec))
	add := func(text string, commands ...string) { tips = append(tips, Tip{text, commands}) }
	if until := status.WaitingUntil; until != nil && !status.Phase.Finished() && now.Sub(until.Time) > overdueAfter {
		add("This wait is overdue. Check that Postlude's controller is running, or let the object go without it:", Command("release", rec.Spec.Subject))
	}
	for _, c := range status.Containers {
		if c.Killed {
			add(killAdvice(c.Name, c.Diagnosis))
		}
	}
	if grace := status.GracePeriod; grace != nil && Killed(rec) && grace.Effective.Or(0) < grace.Requested.Or(0) {
		add("The pod got less time than it asks for. Whoever ended it chose that, so a longer grace period would not have helped.")
	}
	for _, a := range status.Actions {
		if text := actionAdvice(a); text != "" {
			add(text)
		}
	}
	if status.StopConfirmed != nil && !*status.StopConfirmed {
		add("No exit was seen, so something may still have been running. Check the node before you reuse its data or identity.")
	}
	if notice.Reason(status.Notice.Reason) == notice.ReasonUnknown {
		add("The reason could not be proved, so actions that list reasons ran only if they name Unknown.")
	}
	if rec.Spec.PolicyRef.UID == "" {
		add(fmt.Sprintf("There was no policy %q. Create it, or correct the label %s.", rec.Spec.PolicyRef.Name, v1alpha1.LabelPolicy))
	}
	return tips
}

// killAdvice says what to do about a container that was killed.
func killAdvice(container, diagnosis string) string {
	return fmt.Sprintf("Container %s was still running when its time ran out: %s.", container,
		cmp.Or(strings.TrimSuffix(diagnosis, "."), "it ignores its stop signal, or needs a longer grace period; kubectl postlude lint finds the usual causes"))
}

func actionAdvice(a v1alpha1.Action) string {
	inside := a.Stage == v1alpha1.StageStep || a.Stage == v1alpha1.StageDefer
	switch {
	case a.Result == v1alpha1.ResultTimedOut && inside:
		return fmt.Sprintf("%s ran out of time. Raise its timeout, and the grace period with it.", a.Name)
	case a.Result == v1alpha1.ResultTimedOut && a.Stage != v1alpha1.StageStop:
		return fmt.Sprintf("Hook %s ran out of time, so its work may not be done. See its output, or raise its timeout.", a.Name)
	case a.Result == v1alpha1.ResultFailed && a.ExitCode != nil && *a.ExitCode == 127:
		return fmt.Sprintf("%s runs a program that its image does not have.", a.Name)
	case a.Result == v1alpha1.ResultFailed && inside:
		return fmt.Sprintf("%s failed, and the pod stops either way. Fix the cause, and check by hand whether its work is done. A step can have retries.", a.Name)
	case a.Result == v1alpha1.ResultCancelled:
		return fmt.Sprintf("Hook %s was stopped after it had begun, so part of its work may be done. Check what it works on.", a.Name)
	case a.Result == v1alpha1.ResultUnknown:
		return "The pod never reported how some actions ended. It was killed, or it cannot reach Postlude; check its NetworkPolicy."
	}
	return ""
}
