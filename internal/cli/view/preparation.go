package view

import (
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/record"
)

// askedAt is when a subject's end was first asked for. A preparation comes before what the record calls its start.
func askedAt(rec *v1alpha1.Termination) time.Time {
	if p := rec.Status.Preparation; p != nil && p.StartedAt.Time.Before(record.Began(rec)) {
		return p.StartedAt.Time
	}
	return record.Began(rec)
}

// preparedUntil is when a preparation ended, or now.
func preparedUntil(rec *v1alpha1.Termination, now time.Time) time.Time {
	if at := rec.Status.Preparation.EndedAt; at != nil {
		return at.Time
	} else if at := rec.Status.FinishedAt; at != nil {
		return at.Time
	}
	return now
}

func preparationFields(s *screen.Screen, rec *v1alpha1.Termination, now time.Time) {
	p := rec.Status.Preparation
	if p == nil {
		return
	}
	removal, took := "removal", Span(preparedUntil(rec, now).Sub(p.StartedAt.Time))
	if p.Eviction {
		removal = "eviction"
	}
	if rec.Status.Preparing() {
		field(s, "Delayed", fmt.Sprintf("the pod has not been told to stop; its %s has been refused for %s", removal, took))
	} else {
		field(s, "Delayed", fmt.Sprintf("its %s was refused for %s", removal, took))
	}
	if p.Next != nil {
		field(s, "Next", fmt.Sprintf("%s, which takes over once the hooks under way have ended", p.Next.Notice.Reason))
	}
	field(s, "Called off", p.CalledOff)
	field(s, "Given up", p.GivenUp)
	if rec.Status.Phase == v1alpha1.PhaseCancelled {
		field(s, "Outcome", "the pod stayed")
	}
}

// preparationBars returns the rows of a preparation, whose times count from its own start.
func preparationBars(rec *v1alpha1.Termination, now time.Time) (bars []bar) {
	p := rec.Status.Preparation
	if p == nil {
		return nil
	}
	since := clockFrom(p.StartedAt.Time, preparedUntil(rec, now))
	// Every pod waits a moment for the controller to give it its turn.
	if queued := since(p.TurnAt); queued >= 2*time.Second && p.TurnAt != nil {
		bars = append(bars, bar{label: "its turn", to: queued, ran: true, result: screen.Green.Of("Came")})
	} else if p.TurnAt == nil && rec.Status.Preparing() {
		bars = append(bars, bar{label: "its turn", to: queued, ran: true, result: screen.Yellow.Of("Waiting")})
	}
	for _, a := range rec.Status.Actions {
		if record.BeforeTheStop(a) {
			bars = append(bars, actionBar(a, since))
		}
	}
	return bars
}

// preparingAdvice lists what a person can do about a pod that is preparing.
func preparingAdvice(rec *v1alpha1.Termination) []Tip {
	subject, p := rec.Spec.Subject, rec.Status.Preparation
	retry, release := []string{Command("retry", subject)}, []string{Command("release", subject)}
	i := slices.IndexFunc(rec.Status.Actions, func(a v1alpha1.Action) bool { return a.Holds })
	switch {
	case p.GivenUp != "" || p.ReadyAt != nil:
		return nil
	case p.CalledOff != "" && i >= 0:
		return []Tip{{"The pod is wanted again, and its undo has not succeeded. Mend the cause, then run that again:", retry}, {"Or undo the work by hand, and then give the undo up. The pod stays:", release}}
	case p.CalledOff != "":
		return []Tip{{Text: "Nothing needs doing. The pod stays once its hooks have been undone."}}
	case i < 0:
		return []Tip{{"Postlude removes the pod once its hooks are done. To let it go now, giving up those and its cleanup:", release}}
	}
	held := rec.Status.Actions[i]
	tips := []Tip{{fmt.Sprintf("Mend the cause, in the policy if it is there, then run %s again:", held.Name), retry}}
	if need := unmetNeed(rec, held); need != nil {
		tips = append(tips, Tip{fmt.Sprintf("Or do the work of %s by hand, and only then run %s without it:", need.Name, held.Name), []string{retry[0] + " --ignore-needs"}})
	}
	if set := scaledSet(rec); set != "" {
		tips = append(tips, Tip{Text: fmt.Sprintf("Or keep the member: scale StatefulSet %s back up. If a hook that has begun has no undo, then also release the pod.", set)})
	}
	return append(tips, Tip{"Or let the pod go, giving up its hooks and its cleanup:", release})
}

// undone reports whether the action was a prepare hook of a removal that was called off, and so has had its undo if it needs one.
func undone(rec *v1alpha1.Termination, a v1alpha1.Action) bool {
	p := rec.Status.Preparation
	return a.Stage == v1alpha1.StagePrepare && p != nil && p.CalledOff != "" && p.GivenUp == ""
}
