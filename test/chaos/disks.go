package chaos

import (
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/notice"
)

const (
	// promptly is how soon an undo must be accepted for no hook to have an excuse. Postlude looks again 4 s after a
	// deletion began, and Kubernetes rounds that moment down to a second.
	promptly = 3 * time.Second
	// jobStart is how long a hook may take from Postlude's last look to its first write. No look can cover that time,
	// since a kubelet finishes starting a pod before it stops it. The moves undo promptly or once the hook runs, so
	// only one that a fault has held up needs this.
	jobStart = 10 * time.Second
)

// Disk is the test's own account of one claim or host path.
type Disk struct {
	Name, Node string
	// Subject is the ID of the pod or workload whose hook would wipe it.
	Subject string
	// GivenUp is just before the request that made the disk unwanted, and WantedAgain just after the one that undid
	// that. Each is zero if there was none.
	GivenUp, WantedAgain time.Time
	// MustLeave means that the other members rely on the disk until its own has left.
	MustLeave bool
	// Shared means that Kubernetes starts a successor without waiting for the subject to go, as a DaemonSet does.
	Shared bool
}

// Fault is the beginning of a fault. The judge takes it to last, since watches back off for long after it has ended.
type Fault struct {
	At time.Time
	// Node is empty for a fault of the controller or the API server.
	Node string
}

// trial is one disk with all that bears on it.
type trial struct {
	Disk
	faults  []Fault
	journal Journal
	seen    Outcome
}

// judgeDisk returns each kind of harm once.
func judgeDisk(disk Disk, faults []Fault, seen Outcome) []string {
	t := trial{disk, faults, seen.Journals[disk.Name], seen}
	if len(t.journal) == 0 {
		return []string{"no journal"}
	}
	var broken []string
	for _, rule := range []func(Entry) string{t.beganOnWanted, t.wroteAfterFreed, t.wroteBesideSuccessor} {
		for _, entry := range t.journal {
			if fault := rule(entry); fault != "" {
				broken = append(broken, fault)
				break
			}
		}
	}
	if t.forgotten() {
		broken = append(broken, "never wiped, and the record does not say why")
	}
	return broken
}

func (t trial) beganOnWanted(entry Entry) string {
	switch {
	case entry.Event != Began || t.journal.first(Left, entry.ID).Before(entry.At) || t.seen.Marks.doneAt(entry.ID).Before(entry.At):
		return ""
	case t.GivenUp.IsZero() || entry.At.Before(t.GivenUp) || entry.ID != t.Subject:
		return fmt.Sprintf("a hook began on a wanted disk, told %s", entry.Reason)
	case t.MustLeave:
		return "a hook began on a disk whose member had not left"
	case t.WantedAgain.IsZero() || entry.At.Before(t.WantedAgain):
		return ""
	}
	tookLong := t.WantedAgain.Sub(t.GivenUp) > promptly
	if tookLong && (entry.At.Sub(t.WantedAgain) < jobStart || !t.calm(entry.At)) {
		return ""
	}
	return fmt.Sprintf("a hook began on a wanted disk, %s after it was wanted again", between(t.WantedAgain, entry.At))
}

func (t trial) wroteAfterFreed(entry Entry) string {
	freed := t.freed(entry.ID)
	if !entry.Event.byHook() || !entry.At.After(freed) || t.outOfReach(freed) {
		return ""
	}
	return fmt.Sprintf("a hook wrote after its subject was freed, for %s", between(freed, t.lastWrite(entry.ID)))
}

func (t trial) wroteBesideSuccessor(entry Entry) string {
	if !entry.Event.byHook() {
		return ""
	}
	// Only admission holds a DaemonSet's next pod back, and that fails open.
	started := t.journal.successor(entry.ID)
	if !entry.At.After(started) || t.outOfReach(t.freed(entry.ID)) || (t.Shared && !t.calm(started)) {
		return ""
	}
	return fmt.Sprintf("a hook wrote after the successor had started, for %s", between(started, t.lastWrite(entry.ID)))
}

// forgotten reports whether a disk that was given up for good has been neither wiped nor accounted for.
func (t trial) forgotten() bool {
	if t.GivenUp.IsZero() || !t.WantedAgain.IsZero() || t.seen.Present[t.Subject] {
		return false
	}
	unknown := slices.ContainsFunc(t.seen.Tellings, func(told Telling) bool {
		return told.Source == FromRecord && told.Notice.ID == t.Subject && told.Notice.Reason == notice.ReasonUnknown
	})
	explained := t.seen.Explained[t.Subject] || (unknown && !t.calm(t.freed(t.Subject)))
	return !explained && t.journal.first(Wiped, t.Subject).Equal(never)
}

func (t trial) freed(subject string) time.Time {
	if at, ok := t.seen.Freed[subject]; ok {
		return at
	}
	return never
}

func (t trial) lastWrite(subject string) (at time.Time) {
	for _, entry := range t.journal {
		if entry.Event.byHook() && entry.ID == subject {
			at = entry.At
		}
	}
	return at
}

// outOfReach reports whether the disk's node had failed by then. Nobody can stop a hook there, and Postlude does not wait to.
func (t trial) outOfReach(by time.Time) bool { return t.failed(t.Node, by) }

// calm reports whether nothing that the disk depends on had failed by then.
func (t trial) calm(by time.Time) bool { return !t.failed("", by) && !t.outOfReach(by) }

func (t trial) failed(node string, by time.Time) bool {
	return slices.ContainsFunc(t.faults, func(f Fault) bool { return f.Node == node && f.At.Before(by) })
}

func between(from, to time.Time) time.Duration { return to.Sub(from).Round(time.Millisecond) }
