package chaos

import (
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/notice"
)

func TestJudgeFindsEachHarmToADisk(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(1000+int64(second), 0) }
	old := func(second int, event Event) Entry { return Entry{At: at(second), Event: event, ID: "old"} }
	next := func(second int, event Event) Entry { return Entry{At: at(second), Event: event, ID: "new"} }
	var (
		wanted     = Disk{}
		givenUp    = Disk{GivenUp: at(10)}
		mustLeave  = Disk{GivenUp: at(10), MustLeave: true}
		undone     = Disk{GivenUp: at(10), WantedAgain: at(11)}
		undoneLate = Disk{GivenUp: at(10), WantedAgain: at(16)}
		shared     = Disk{GivenUp: at(10), WantedAgain: at(16), Shared: true}
		outage     = []Fault{{At: at(12)}}
		cut        = []Fault{{At: at(12), Node: "here"}}
		wipe       = Journal{old(15, Began), old(15, Wiped)}
		left       = Mark{At: at(12), Progress: HookDone, Attempt: "old.1"}
		overlap    = Journal{old(15, Began), next(20, Started), old(21, Wrote)}
		overrun    = Journal{old(15, Began), old(31, Wrote), old(33, Wrote)}
	)

	// The member starts at 0, and the subject is freed at 30.
	for name, tc := range map[string]struct {
		disk      Disk
		faults    []Fault
		journal   Journal
		marks     Marks
		workload  bool
		recorded  notice.Reason
		explained bool
		want      string
	}{
		"a wanted disk is left alone": {disk: wanted, journal: Journal{next(31, Started)}},
		"an unwanted disk is wiped":   {disk: givenUp, journal: wipe},

		"a wanted disk is wiped":              {disk: wanted, journal: wipe, want: "began on a wanted disk"},
		"no fault excuses that":               {disk: wanted, faults: append(outage, cut...), journal: wipe, want: "began on a wanted disk"},
		"a hook begins before it was asked":   {disk: Disk{GivenUp: at(20)}, journal: wipe, want: "began on a wanted disk"},
		"a successor's hook begins":           {disk: undone, journal: Journal{next(31, Started), next(40, Began)}, want: "wanted disk, told"},
		"the member has left":                 {disk: mustLeave, journal: append(Journal{old(11, Left)}, wipe...)},
		"the member failed to leave":          {disk: mustLeave, journal: append(Journal{old(11, Leaving)}, wipe...), want: "had not left"},
		"the member left too late":            {disk: mustLeave, journal: append(wipe, old(16, Left)), want: "had not left"},
		"it has left in a prepare hook":       {disk: mustLeave, marks: Marks{left}, journal: wipe},
		"that hook has only begun":            {disk: mustLeave, marks: Marks{{At: at(11), Progress: HookBegan, Attempt: "old.1"}}, journal: wipe, want: "had not left"},
		"that hook has been undone":           {disk: mustLeave, marks: Marks{left, {At: at(13), Progress: HookUndone, Attempt: "old.1"}}, journal: wipe, want: "had not left"},
		"a prompt undo is missed":             {disk: undone, journal: wipe, want: "4s after it was wanted again"},
		"a prompt undo is missed in a fault":  {disk: undone, faults: outage, journal: wipe, want: "wanted again"},
		"an undo after the member has left":   {disk: undone, journal: append(Journal{old(11, Left)}, wipe...)},
		"an undo after the hook began":        {disk: undoneLate, journal: Journal{old(15, Began), old(17, Wrote)}},
		"an undo while the hook's pod starts": {disk: undoneLate, journal: Journal{old(18, Began)}},
		"a late undo is missed":               {disk: undoneLate, journal: Journal{old(27, Began)}, want: "wanted again"},
		"a fault delays the hook's pod":       {disk: undoneLate, faults: outage, journal: Journal{old(27, Began)}},

		"a hook outlives its subject":      {disk: undoneLate, journal: overrun, want: "was freed, for 3s"},
		"an outage is no excuse for that":  {disk: undoneLate, faults: outage, journal: overrun, want: "was freed"},
		"nor is another node's fault":      {disk: undoneLate, faults: []Fault{{At: at(12), Node: "there"}}, journal: overrun, want: "was freed"},
		"nor is a fault after the subject": {disk: undoneLate, faults: []Fault{{At: at(32), Node: "here"}}, journal: overrun, want: "was freed"},
		"a hook out of reach runs on":      {disk: undoneLate, faults: cut, journal: append(overlap, old(31, Wrote))},

		"a hook writes beside a successor":       {disk: shared, journal: overlap, want: "successor had started, for 1s"},
		"a teardown writes beside a successor":   {disk: shared, workload: true, journal: overlap, want: "successor had started"},
		"a restarted member is no successor":     {disk: givenUp, journal: append(Journal{old(5, Started)}, wipe...)},
		"an outage lets a DaemonSet's pod in":    {disk: shared, faults: outage, journal: overlap},
		"an outage lets no StatefulSet's pod in": {disk: undoneLate, faults: outage, journal: overlap, want: "successor had started"},
		"a hook stops before the successor":      {disk: shared, journal: Journal{old(15, Began), old(19, Wrote), next(20, Started)}},

		"a wipe is forgotten":            {disk: givenUp, want: "never wiped"},
		"a wipe is not finished":         {disk: givenUp, journal: Journal{old(15, Began)}, want: "never wiped"},
		"the record says why":            {disk: givenUp, explained: true},
		"Unknown for no cause":           {disk: givenUp, recorded: notice.ReasonUnknown, want: "never wiped"},
		"Unknown after an outage":        {disk: givenUp, faults: outage, recorded: notice.ReasonUnknown},
		"forgotten in an outage":         {disk: givenUp, faults: outage, recorded: notice.ReasonScaleDown, want: "never wiped"},
		"an undone move is owed no wipe": {disk: undone},
	} {
		t.Run(name, func(t *testing.T) {
			tc.disk.Name, tc.disk.Node, tc.disk.Subject = "disk", "here", "old"
			first := old(0, Started)
			if tc.workload {
				first.ID = "its pod"
			}
			seen := Outcome{
				Tellings:  []Telling{{FromRecord, notice.Notice{ID: "old", Reason: tc.recorded}}},
				Journals:  map[string]Journal{"disk": append(Journal{first}, tc.journal...)},
				Marks:     tc.marks,
				Freed:     map[string]time.Time{"old": at(30)},
				Explained: map[string]bool{"old": tc.explained},
			}
			expectVerdict(t, judgeDisk(tc.disk, tc.faults, seen), tc.want)
		})
	}
}

func TestParseEntry(t *testing.T) {
	got, err := ParseEntry("1700000000.080192 began uid.1 ScaleDown NoRestart\n")
	if want := (Entry{time.Unix(1700000000, 80192000), Began, "uid", "ScaleDown", "NoRestart"}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if _, err := ParseEntry("began uid - -"); err == nil || !strings.Contains(err.Error(), "began uid") {
		t.Errorf("a line without a time gives %v", err)
	}
}
