package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/drill"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// Why writes a record in full. wide adds what identifies it.
func Why(s *screen.Screen, rec *v1alpha1.Termination, now time.Time, wide bool) {
	subject, status := rec.Spec.Subject, rec.Status
	title := fmt.Sprintf("%s %s/%s", subject.Kind, subject.Namespace, subject.Name)
	if rec.Spec.Container != "" {
		title += ", container " + rec.Spec.Container
	}
	s.Line(screen.Bold.Of(title+": "), phase(rec))
	field(s, "Reason", status.Notice.Reason)
	field(s, "Intention", intentionText(notice.Intention(status.Notice.Intention)))
	field(s, "Evidence", status.Evidence)
	field(s, "Asked by", status.Notice.Actor)
	field(s, "Message", status.Notice.Message)
	field(s, "Began", moment(askedAt(rec), now))
	preparationFields(s, rec, now)
	field(s, "Node", rec.Spec.NodeName)
	field(s, "Policy", policyName(rec))
	if grace := status.GracePeriod; grace != nil && grace.Effective.Or(0) != grace.Requested.Or(0) {
		field(s, "Grace", fmt.Sprintf("%s, where the pod asks for %s", Span(grace.Effective.Or(0)), Span(grace.Requested.Or(0))))
	}
	if wide {
		var owners []string
		for _, owner := range status.Owners {
			owners = append(owners, Name(owner.Kind, owner.Name))
		}
		field(s, "Owners", strings.Join(owners, ", "))
		field(s, "Notice id", status.Notice.ID)
		field(s, "Record", rec.Namespace+"/"+rec.Name)
	}
	if !status.Phase.Finished() {
		until := "that is over; no clock ends this wait"
		if status.WaitingUntil != nil {
			until = moment(status.WaitingUntil.Time, now)
		} else if status.Phase == v1alpha1.PhaseHeld {
			until = "a person retries the hook or releases the object"
		}
		field(s, "Waiting", strings.TrimPrefix(Awaited(rec), "waiting "))
		field(s, "Until", until)
	}
	timeline(s, rec, now)
	details(s, rec)
	Advice(s, advise(rec, now))
}

func policyName(rec *v1alpha1.Termination) string {
	ref := rec.Spec.PolicyRef
	name := ref.Name
	if ref.Namespace != "" && ref.Namespace != rec.Spec.Subject.Namespace {
		name = ref.Namespace + "/" + name
	}
	if ref.UID == "" {
		name += ", which did not exist"
	}
	return ref.Kind + " " + name
}

// details writes each action's message and output.
func details(s *screen.Screen, rec *v1alpha1.Termination) {
	actions := slices.DeleteFunc(slices.Clone(rec.Status.Actions), func(a v1alpha1.Action) bool { return a.Message == "" && a.Output == "" && !a.FailsRecord() })
	if len(actions) > 0 {
		heading(s, "Output")
	}
	for _, a := range actions {
		s.Hang(screen.Plain.Of("  "), styleOf(a).Of(actionName(a)+": "+outcome(a)))
		if a.Message != "" {
			s.Hang(screen.Plain.Of("    "), screen.Plain.Of(a.Message))
		}
		if a.Output != "" {
			s.Quote("    │ ", a.Output)
		}
	}
}

func outcome(a v1alpha1.Action) string {
	text := string(a.Result)
	if a.ExitCode != nil && *a.ExitCode != 0 {
		text += fmt.Sprintf(", exit code %d", *a.ExitCode)
	}
	if a.Attempts > 1 {
		text += fmt.Sprintf(", %d attempts", a.Attempts)
	}
	return text
}

// Terminating describes a deleted object that waits without a record of its own.
type Terminating struct {
	Subject    v1alpha1.Subject `json:"subject"`
	DeletedAt  time.Time        `json:"deletedAt"`
	Finalizers []string         `json:"finalizers,omitempty"`
	// Waiting says what for, in a sentence for each cause.
	Waiting []string `json:"waiting"`
	// Until is when the wait is given up, if a clock ends it.
	Until time.Time `json:"until,omitzero"`

	HasOurFinalizer bool `json:"heldByPostlude"`
}

// WhyTerminating says what an object waits for.
func WhyTerminating(s *screen.Screen, t Terminating, now time.Time) {
	state := screen.Yellow.Of("Terminating")
	if t.HasOurFinalizer {
		state.Text = "Held"
	}
	s.Line(screen.Bold.Of(fmt.Sprintf("%s %s/%s: ", t.Subject.Kind, t.Subject.Namespace, t.Subject.Name)), state)
	field(s, "Deleted", moment(t.DeletedAt, now))
	field(s, "Finalizers", strings.Join(t.Finalizers, ", "))
	field(s, "Waiting", strings.Join(t.Waiting, "\n"))
	if !t.Until.IsZero() {
		field(s, "Until", moment(t.Until, now)+" at most")
	}
	if t.HasOurFinalizer {
		Advice(s, []Tip{{"It goes by itself while Postlude's controller runs. To let it go now:", []string{Command("release", t.Subject)}}})
	}
}

// Drill writes a drill's record, if it has one, and then its verdict.
func Drill(s *screen.Screen, r drill.Result, now time.Time) {
	if r.Record != nil {
		s.Line()
		Why(s, r.Record, now, false)
	}
	verdict := screen.Red.Of("Failed")
	if r.Passed {
		verdict = screen.Green.Of("Passed")
	}
	s.Line()
	s.Line(screen.Bold.Of("Drill: "), verdict)
	var tips []Tip
	for _, c := range r.Containers {
		how := "was not seen to exit"
		if c.ExitCode != nil {
			how = fmt.Sprintf("exited with %d", *c.ExitCode)
		}
		if c.Killed {
			how = "was killed"
		}
		if c.FinishedAt != nil {
			// The kubelet gives whole seconds.
			how += fmt.Sprintf(" after %s of %s", Span(c.FinishedAt.Sub(r.DeletedAt.Truncate(time.Second))), Span(r.GracePeriod.Or(0)))
		}
		field(s, "Container", c.Name+" "+how)
		if c.Killed && r.Record == nil {
			tips = append(tips, Tip{Text: killAdvice(c.Name, c.Diagnosis)})
		}
	}
	if r.Record != nil && slices.ContainsFunc(r.Record.Status.Actions, record.BeforeTheStop) {
		field(s, "Prepare", "not tested, since a delete is never delayed")
	}
	if answer := r.Request; answer != nil {
		field(s, "Request", fmt.Sprintf("%s after the delete, it %s", Span(answer.EndedAt.Sub(r.DeletedAt)), answer))
		if answer.Lost() {
			tips = append(tips, Tip{Text: "The application did not finish a request in flight. Check that its stop signal is the graceful one, " +
				"that it is set to wait for its workers, and that a proxy in the pod outlives what it serves."})
		} else if answer.Unframed {
			tips = append(tips, Tip{Text: "The answer gave no length, so a cut would look like its end. Compare the bytes with a whole one."})
		}
	}
	Advice(s, tips)
}
