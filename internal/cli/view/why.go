package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// Why tells the whole story of a record. wide adds what identifies it.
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
	field(s, "Began", moment(record.Began(rec), now))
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
		field(s, "Waiting", strings.TrimPrefix(Awaited(rec), "waiting "))
		field(s, "Until", until(rec, now))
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

func until(rec *v1alpha1.Termination, now time.Time) string {
	switch {
	case rec.Status.WaitingUntil != nil:
		return moment(rec.Status.WaitingUntil.Time, now)
	case rec.Status.Phase == v1alpha1.PhaseHeld:
		return "a person retries the hook or releases the object"
	}
	return "that is over; no clock ends this wait"
}

// details gives what each action said and printed.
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

// Tip is a piece of advice, with the commands that follow it.
type Tip struct {
	Text     string
	Commands []string
}

// Advice writes tips. Commands are not wrapped, so that they can be pasted.
func Advice(s *screen.Screen, tips []Tip) {
	if len(tips) > 0 {
		heading(s, "Advice")
	}
	for _, tip := range tips {
		s.Hang(screen.Plain.Of("  - "), screen.Plain.Of(tip.Text))
		for _, command := range tip.Commands {
			s.Line(screen.Plain.Of("      " + command))
		}
	}
}

// Hold describes a deleted object that waits without a record of its own.
type Hold struct {
	Subject    v1alpha1.Subject `json:"subject"`
	DeletedAt  time.Time        `json:"deletedAt"`
	Finalizers []string         `json:"finalizers,omitempty"`
	// Waiting says what for, in a sentence for each cause.
	Waiting []string `json:"waiting"`
	// Until is when the wait is given up, if a clock ends it.
	Until time.Time `json:"until,omitzero"`
	// Ours is set if Postlude has a finalizer on it.
	Ours bool `json:"heldByPostlude"`
}

// Holding says what an object waits for.
func Holding(s *screen.Screen, h Hold, now time.Time) {
	state := screen.Yellow.Of("Terminating")
	if h.Ours {
		state.Text = "Held"
	}
	s.Line(screen.Bold.Of(fmt.Sprintf("%s %s/%s: ", h.Subject.Kind, h.Subject.Namespace, h.Subject.Name)), state)
	field(s, "Deleted", moment(h.DeletedAt, now))
	field(s, "Finalizers", strings.Join(h.Finalizers, ", "))
	field(s, "Waiting", strings.Join(h.Waiting, "\n"))
	if !h.Until.IsZero() {
		field(s, "Until", moment(h.Until, now)+" at most")
	}
	if h.Ours {
		Advice(s, []Tip{{"It goes by itself while Postlude's controller runs. To let it go now:", []string{Command("release", h.Subject)}}})
	}
}
