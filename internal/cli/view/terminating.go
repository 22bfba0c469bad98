package view

import (
	"fmt"
	"strings"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/screen"
)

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
