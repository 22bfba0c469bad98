package view

import (
	"fmt"
	"slices"
	"strings"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// unmetPrefix begins the message that [plan.Unmet] gives an action. A record names the need nowhere else.
const unmetPrefix = "it needs "

// MissedNames names the work that was owed and is not known to have run.
func MissedNames(rec *v1alpha1.Termination) []string {
	var names []string
	for _, a := range rec.Status.Actions {
		name := a.Name
		if unreported(a) {
			name += " (unknown)"
		}
		if (a.Result == v1alpha1.ResultMissed || unreported(a)) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func unreported(a v1alpha1.Action) bool { return a.Owed && a.Result == v1alpha1.ResultUnknown }

func needOf(a v1alpha1.Action) plan.Need {
	return plan.Need{Stage: plan.Stage(a.Stage), Container: a.Container, Name: a.Name}
}

// unmetNeed returns the unmet need that caused a to be missed, or nil if the record lacks it or that is not why.
func unmetNeed(rec *v1alpha1.Termination, a v1alpha1.Action) *v1alpha1.Action {
	for i, other := range rec.Status.Actions {
		if a.Result == v1alpha1.ResultMissed && other.Result != v1alpha1.ResultSucceeded && strings.HasPrefix(a.Message, unmetPrefix+needOf(other).String()+",") {
			return &rec.Status.Actions[i]
		}
	}
	return nil
}

// firstCause follows a chain of unmet needs back to its start.
func firstCause(rec *v1alpha1.Termination, a v1alpha1.Action) v1alpha1.Action {
	for range rec.Status.Actions { // A hand-made record can hold a cycle.
		need := unmetNeed(rec, a)
		if need == nil {
			break
		}
		a = *need
	}
	return a
}

// missedAdvice says what was missed and why and, where nothing holds the subject, what is left to a person.
func missedAdvice(rec *v1alpha1.Termination) []Tip {
	var tips []Tip
	lackedInPod := false
	for _, a := range rec.Status.Actions {
		switch {
		case unreported(a):
			tips = append(tips, Tip{Text: fmt.Sprintf("The %s was owed, and nothing shows whether it ran. Check by hand that its work is done.", needOf(a))})
		case a.Result == v1alpha1.ResultMissed:
			tips = append(tips, Tip{Text: whyMissed(rec, a)})
			lackedInPod = lackedInPod || a.Stage.InPod() && !strings.HasPrefix(a.Message, unmetPrefix)
		}
	}
	if len(tips) > 0 && rec.Status.Phase.Finished() {
		tips = append(tips, Tip{Text: "Postlude will not run any of this later, so do it by hand, in order. A hook with onFailure: Hold waits for you where it can."})
		if set := scaledSet(rec); set != "" {
			tips = append(tips, Tip{Text: fmt.Sprintf("Or scale StatefulSet %s back up, mend the cause, and scale it down again.", set)})
		}
	}
	if lackedInPod {
		tips = append(tips, Tip{"A pod has the steps and deferred containers that it was created with. If the policy has outdated or unprotected pods, restart them before they end too:",
			[]string{fmt.Sprintf("kubectl get terminationpolicy %s -n %s", shellWord(rec.Spec.PolicyRef.Name), shellWord(rec.Spec.Subject.Namespace))}})
	}
	return tips
}

func whyMissed(rec *v1alpha1.Termination, a v1alpha1.Action) string {
	words := fmt.Sprintf("The %s was missed", needOf(a))
	if a.Message != "" {
		words += ": " + a.Message
	}
	// A need that was missed itself has a tip of its own.
	if need := unmetNeed(rec, a); need != nil && need.Result != v1alpha1.ResultMissed {
		if need.Message != "" {
			words += " (" + need.Message + ")"
		}
		if lines := screen.Lines(strings.TrimSpace(need.Output)); need.Output != "" && len(lines) > 0 {
			words += fmt.Sprintf(". The output of %s ends with %q", need.Name, text.Head(lines[len(lines)-1], 200))
		}
	}
	return words + "."
}

// HeldAdvice lists what a person can do about a held record.
func HeldAdvice(rec *v1alpha1.Termination) []Tip {
	if rec.Status.Phase != v1alpha1.PhaseHeld {
		return nil
	}
	retry := Command("retry", rec.Spec.Subject)
	release := Tip{"Or give the hook up and let the object go:", []string{Command("release", rec.Spec.Subject)}}
	i := slices.IndexFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Holds && a.Result == v1alpha1.ResultMissed })
	if i < 0 {
		return []Tip{{"Mend the cause, then run the failed hook again:", []string{retry}}, release}
	}
	held := rec.Status.Actions[i]
	cause := firstCause(rec, held)
	var tips []Tip
	switch byHand := []string{retry + " --ignore-needs"}; {
	case !strings.HasPrefix(held.Message, unmetPrefix):
		tips = []Tip{
			{"Mend the cause, in the policy if it is there, then try again:", []string{retry}},
			{fmt.Sprintf("Or, if Postlude only lacked proof and you know that %s is safe, run it anyway:", held.Name), byHand},
		}
	case cause.Stage == held.Stage && cause.Name != held.Name && cause.Result.Bad() && record.NodeProgress(rec, cause.Stage, cause.Name) == nil:
		tips = []Tip{
			{fmt.Sprintf("Mend the cause, then run %s again, and %s after it:", cause.Name, held.Name), []string{retry}},
			{fmt.Sprintf("Or do the work of %s by hand, and only then run %s without it:", cause.Name, held.Name), byHand},
		}
	default:
		tips = []Tip{{fmt.Sprintf("What %s needs cannot run again. Do that work by hand, and only then run %[1]s without it:", held.Name), byHand}}
	}
	if set := scaledSet(rec); set != "" {
		tips = append(tips, Tip{Text: fmt.Sprintf("Or scale StatefulSet %s back up, which calls off the hooks that are only for scaling down.", set)})
	}
	return append(tips, release)
}

// scaledSet names the StatefulSet whose scaling down ended the pod, or returns "".
func scaledSet(rec *v1alpha1.Termination) string {
	reason, owners := notice.Reason(rec.Status.Notice.Reason), rec.Status.Owners
	if (reason == notice.ReasonScaleDown || reason == notice.ReasonScaleToZero) && len(owners) > 0 && owners[0].Kind == "StatefulSet" {
		return owners[0].Name
	}
	return ""
}
