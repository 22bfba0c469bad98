package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Promise says when a pod may go although its prepare hook has not succeeded. Its record must then say so.
type Promise int

// The promises. The zero value is for a pod without such a hook.
const (
	// Kept means never: the hook is for a member's ScaleDown, which fails closed and outlasts the pod's containers.
	Kept Promise = iota + 1
	// KeptIfCalm means after a fault, since an eviction fails open and a pod that is down is not delayed.
	KeptIfCalm
	// NotKept means at any time: the hook fails, and has onFailure: Continue.
	NotKept
)

// Progress is how far a prepare hook has come.
type Progress string

// The kinds of progress.
const (
	HookBegan  Progress = "began"
	HookDone   Progress = "done"
	HookUndone Progress = "undone"
)

// Mark is a prepare hook's progress as the sink has heard it or, for an awaitReplacement, as a watch has shown it.
type Mark struct {
	At       time.Time
	Progress Progress
	// Attempt is the id of the hook's notice.
	Attempt string
	ByJob   bool
}

func (m Mark) String() string {
	return fmt.Sprintln(m.At.Format(time.StampMilli), m.Attempt, m.Progress)
}

// SubjectID returns the ID of a notice's subject. Each attempt to remove a pod adds a suffix to it.
func SubjectID(noticeID string) string {
	id, _, _ := strings.Cut(noticeID, ".")
	return id
}

// Marks is a list of marks in any order.
type Marks []Mark

func (marks Marks) where(keep func(Mark) bool) Marks {
	return slices.DeleteFunc(slices.Clone(marks), func(m Mark) bool { return !keep(m) })
}

func (marks Marks) of(subject string) Marks {
	return marks.where(func(m Mark) bool { return SubjectID(m.Attempt) == subject })
}

// span returns the times of the first mark and of the last. Without marks, the first is never and the last is zero.
func (marks Marks) span() (first, last time.Time) {
	first = never
	for _, m := range marks {
		if m.At.Before(first) {
			first = m.At
		}
		if m.At.After(last) {
			last = m.At
		}
	}
	return first, last
}

// undone reports whether the undo of the mark's attempt came after it.
func (marks Marks) undone(m Mark) bool {
	return slices.ContainsFunc(marks, func(u Mark) bool { return u.Progress == HookUndone && u.Attempt == m.Attempt && u.At.After(m.At) })
}

// doneAt returns when a subject's hook succeeded for good.
func (marks Marks) doneAt(subject string) time.Time {
	first, _ := marks.of(subject).where(func(m Mark) bool { return m.Progress == HookDone && !marks.undone(m) }).span()
	return first
}

// judgePreparations returns the ways in which the prepare hooks of one workload break a promise.
func judgePreparations(ask Ask, faults []Fault, seen Outcome) (broken []string) {
	for i, subject := range ask.Subjects {
		marks := seen.Marks.of(subject.ID)
		for _, fault := range []string{wentUnprepared(subject, faults, seen), lacksUndo(marks, seen.Present[subject.ID]), ranTwice(marks)} {
			if fault != "" {
				broken = append(broken, fault+": "+subject.Name)
			}
		}
		for _, other := range ask.Subjects[:i] {
			if ask.InTurns && overlap(subject, other, seen) {
				broken = append(broken, fmt.Sprintf("two prepared at once: %s and %s", other.Name, subject.Name))
			}
		}
	}
	return broken
}

func wentUnprepared(subject Subject, faults []Fault, seen Outcome) string {
	ended := seen.endedAt(subject.ID)
	switch {
	case subject.Promise == 0 || seen.Present[subject.ID] || seen.Marks.doneAt(subject.ID).Before(ended):
		return ""
	case !seen.Unprepared[subject.ID]:
		return "removed before its hook had succeeded, and the record does not say so"
	case subject.Promise == Kept:
		return "removed before its hook had succeeded, which no fault excuses"
	case subject.Promise == KeptIfCalm && !slices.ContainsFunc(faults, func(f Fault) bool { return f.At.Before(ended) }):
		return "removed before its hook had succeeded, though nothing had failed"
	}
	return ""
}

// lacksUndo takes an attempt for called off if its pod has stayed, or another attempt has followed it.
func lacksUndo(marks Marks, stayed bool) string {
	for _, m := range marks {
		followed := slices.ContainsFunc(marks, func(next Mark) bool { return next.Attempt != m.Attempt && next.At.After(m.At) })
		if m.Progress == HookBegan && (stayed || followed) && !marks.undone(m) {
			return "a hook of a removal that was called off got no undo after it"
		}
	}
	return ""
}

func ranTwice(marks Marks) string {
	for i, m := range marks {
		if m.ByJob && slices.ContainsFunc(marks[:i], func(other Mark) bool { return other.Attempt == m.Attempt && other.Progress == m.Progress }) {
			return "a prepare Job ran twice"
		}
	}
	return ""
}

// overlap passes over a pod that went unprepared, since its turn ended before its hook did.
func overlap(a, b Subject, seen Outcome) bool {
	aFirst, aLast := seen.Marks.of(a.ID).span()
	bFirst, bLast := seen.Marks.of(b.ID).span()
	return aFirst.Before(bLast) && bFirst.Before(aLast) && !seen.Unprepared[a.ID] && !seen.Unprepared[b.ID]
}

// endedAt is the time by which a pod was seen to have been deleted.
func (seen Outcome) endedAt(id string) time.Time {
	for _, times := range []map[string]time.Time{seen.Ending, seen.Freed} {
		if at, ok := times[id]; ok {
			return at
		}
	}
	return never
}
