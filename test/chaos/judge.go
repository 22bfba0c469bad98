// Package chaos ends hundreds of pods while the controller, the API server and nodes fail, and holds what came of it
// against a log of what was asked. The log is the test's own and owes nothing to Postlude. `make chaos` runs it.
package chaos

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/notice"
)

// Subject is a pod or workload that was held for a cleanup before anything was asked.
type Subject struct {
	Name string
	// ID is the id of its notice.
	ID string
	// Reason is the truth, should it end. It is empty for one that nobody asked to end.
	Reason notice.Reason
	// Final means that no successor is wanted.
	Final bool
}

// Ask is one entry of the log: something that was done to one workload.
type Ask struct {
	What     string
	Subjects []Subject
	// Ends is how many of the subjects must end. Which ones is sometimes Kubernetes' choice.
	Ends int
}

// Source is the way by which a notice came to light.
type Source string

// The sources. All but a record are requests that reached the sink.
const (
	FromStep   Source = "step"
	FromCall   Source = "call"
	FromJob    Source = "job"
	FromRecord Source = "record"
)

// Telling is one notice that came to light.
type Telling struct {
	Source Source
	Notice notice.Notice
}

// Outcome is what was seen afterwards.
type Outcome struct {
	Tellings []Telling
	// Present has the ID of each subject that still exists.
	Present map[string]bool
	// Unfinished names the objects that are still terminating, the open records and the hooks' Jobs.
	Unfinished []string
}

// Judge returns every way in which the outcome breaks a promise.
func Judge(log []Ask, seen Outcome) []string {
	var broken []string
	for _, name := range seen.Unfinished {
		broken = append(broken, "stuck: "+name)
	}
	subjects, heard := map[string]Subject{}, map[string][]Source{}
	for _, telling := range seen.Tellings {
		heard[telling.Notice.ID] = append(heard[telling.Notice.ID], telling.Source)
	}
	for _, ask := range log {
		ended := 0
		for _, subject := range ask.Subjects {
			subjects[subject.ID] = subject
			if !seen.Present[subject.ID] {
				ended++
			}
			if fault := judgeCleanup(heard[subject.ID], seen.Present[subject.ID]); fault != "" {
				broken = append(broken, fmt.Sprintf("%s: %s, after %s", fault, subject.Name, ask.What))
			}
		}
		if ended < ask.Ends {
			broken = append(broken, fmt.Sprintf("stuck: %d of %d have ended, after %s", ended, ask.Ends, ask.What))
		}
	}
	for _, telling := range seen.Tellings {
		// A successor is in no ask, and so was not asked to end.
		if told, truth := telling.Notice, subjects[telling.Notice.ID]; isFalse(told, truth) {
			broken = append(broken, fmt.Sprintf("false notice: the %s of %s says %s, %s; the log says %q, final: %t",
				telling.Source, told.Name, told.Reason, told.Intention, truth.Reason, truth.Final))
		}
	}
	return broken
}

// judgeCleanup lets a call come twice, as it may. A Job must not.
func judgeCleanup(heard []Source, present bool) string {
	jobs := len(slices.DeleteFunc(slices.Clone(heard), func(s Source) bool { return s != FromJob }))
	cleaned := jobs > 0 || slices.Contains(heard, FromCall)
	switch {
	case jobs > 1:
		return "a Job ran twice"
	case present && cleaned:
		return "cleanup of what is still there"
	case !present && !cleaned:
		return "cleanup lost"
	case !present && !slices.Contains(heard, FromRecord):
		return "record lost"
	}
	return ""
}

// isFalse lets any notice be Unknown.
func isFalse(told notice.Notice, truth Subject) bool {
	return (told.Reason != notice.ReasonUnknown && told.Reason != truth.Reason) ||
		(told.Intention == notice.IntentionNoRestart && !truth.Final)
}
