package view

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/record"
)

// Progress prints what changes in some records, a line for each change.
type Progress struct {
	Screen *screen.Screen
	Start  time.Time
	// Shown has the state of each record that needs no more printing.
	Shown map[types.UID]*v1alpha1.Termination
}

// Update writes what is new in a record.
func (p *Progress) Update(rec *v1alpha1.Termination, now time.Time) {
	before := p.Shown[rec.UID]
	p.Shown[rec.UID] = rec
	say := func(style screen.Style, text string) { p.Say(now, style.Of(SubjectName(rec)+": "+text)) }
	news := record.Compare(before, rec)
	if news.Notice {
		say(screen.Plain, fmt.Sprintf("told %s, %s", rec.Status.Notice.Reason, rec.Status.Notice.Intention))
	}
	for _, a := range news.Ended {
		text := actionName(a) + " " + outcome(a)
		if a.Message != "" {
			text += ": " + a.Message
		}
		say(styleOf(a), text)
		if a.Output != "" {
			p.Screen.Quote("          │ ", a.Output)
		}
	}
	for _, c := range news.Killed {
		say(screen.Red, "container "+c.Name+" was killed")
	}
	if awaited := Awaited(rec); awaited != "" && (before == nil || Awaited(before) != awaited) {
		say(screen.Dim, awaited)
	}
	if news.Finished || news.Held {
		say(phase(rec).Style, phase(rec).Text)
	}
}

// Say writes a line with the time since the start.
func (p *Progress) Say(now time.Time, text screen.Span) {
	p.Screen.Hang(screen.Dim.Of(fmt.Sprintf("%6s  ", Span(now.Sub(p.Start)))), text)
}
