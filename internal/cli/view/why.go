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
