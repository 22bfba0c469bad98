package chaos

import (
	"fmt"
	"strings"
	"time"

	"postlude.dev/postlude/notice"
)

// Event is what a member or a hook has written about itself.
type Event string

// The events. A member writes the first three, and a hook the others.
const (
	Started Event = "started"
	Leaving Event = "leaving"
	Left    Event = "left"
	Began   Event = "began"
	Wrote   Event = "wrote"
	Wiped   Event = "wiped"
)

func (e Event) byHook() bool { return e == Began || e == Wrote || e == Wiped }

// Entry is one line of the journal on a disk.
type Entry struct {
	// At was read just before the write, from the clock that the test and all nodes share.
	At    time.Time
	Event Event
	// ID is the UID of the member, or of the hook's subject.
	ID string
	// Reason and Intention are what the writer had been told, if anything.
	Reason    notice.Reason
	Intention notice.Intention
}

// Note returns the command with which busybox's shell adds an entry to the journal in /data. A member has its UID in $POD.
func Note(event Event) string {
	return fmt.Sprintf("echo $EPOCHREALTIME %s ${KUBE_DELETE_ID:-$POD} ${KUBE_DELETE_REASON:--} ${KUBE_DELETE_INTENTION:--} >>/data/journal", event)
}

// ParseEntry reads a line that [Note] has written.
func ParseEntry(line string) (Entry, error) {
	var entry Entry
	var seconds, microseconds int64
	if _, err := fmt.Sscanf(line, "%d.%d %s %s %s %s", &seconds, &microseconds, &entry.Event, &entry.ID, &entry.Reason, &entry.Intention); err != nil {
		return Entry{}, fmt.Errorf("reading the journal's line %q: %w", strings.TrimSpace(line), err)
	}
	entry.ID = SubjectID(entry.ID)
	entry.At = time.Unix(seconds, 0).Add(time.Duration(microseconds) * time.Microsecond)
	return entry, nil
}

// Journal is all the entries on one disk, oldest first.
type Journal []Entry

// never is the time of what has not happened. It is later than any other.
var never = time.Unix(1<<40, 0)

// first returns when the event was first written under an ID.
func (j Journal) first(event Event, id string) time.Time {
	for _, entry := range j {
		if entry.Event == event && entry.ID == id {
			return entry.At
		}
	}
	return never
}

// successor returns when the next member after a subject started. A subject that is a workload stands for the first member.
func (j Journal) successor(subject string) time.Time {
	isWorkload, member := j.first(Started, subject).Equal(never), ""
	for _, entry := range j {
		switch {
		case entry.Event != Started:
		case member == "" && (isWorkload || entry.ID == subject):
			member = entry.ID
		case member != "" && entry.ID != member:
			return entry.At
		}
	}
	return never
}
