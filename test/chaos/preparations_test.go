package chaos

import (
	"testing"
	"time"
)

func TestJudgeFindsEachFaultOfAPreparation(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(1000+int64(second), 0) }
	call := func(second int, progress Progress, attempt string) Mark {
		return Mark{at(second), progress, attempt, false}
	}
	job := func(second int, progress Progress, attempt string) Mark {
		return Mark{at(second), progress, attempt, true}
	}
	var (
		began  = job(10, HookBegan, "a.1")
		done   = job(12, HookDone, "a.1")
		undone = job(14, HookUndone, "a.1")
		again  = Marks{job(16, HookBegan, "a.2"), job(18, HookDone, "a.2")}
		crash  = []Fault{{At: at(11)}}
	)

	// The pod a is deleted at 20, unless it stays. Its peer b is owed nothing.
	for name, tc := range map[string]struct {
		promise         Promise
		marks           Marks
		faults          []Fault
		stays, recorded bool
		want            string
	}{
		"the hook succeeds first":          {promise: Kept, marks: Marks{began, done}},
		"no hook runs":                     {promise: KeptIfCalm, faults: crash, want: "record does not say so"},
		"the hook has only begun":          {promise: KeptIfCalm, marks: Marks{began}, faults: crash, want: "record does not say so"},
		"the hook succeeds too late":       {promise: Kept, marks: Marks{began, job(21, HookDone, "a.1")}, want: "record does not say so"},
		"another pod's hook succeeds":      {promise: Kept, marks: Marks{job(12, HookDone, "b.1")}, want: "record does not say so"},
		"the hook has been undone":         {promise: Kept, marks: Marks{began, done, undone}, want: "record does not say so"},
		"an eviction in an outage":         {promise: KeptIfCalm, faults: crash, recorded: true},
		"the outage came afterwards":       {promise: KeptIfCalm, faults: []Fault{{At: at(21)}}, recorded: true, want: "nothing had failed"},
		"a scale-down in an outage":        {promise: Kept, faults: crash, recorded: true, want: "no fault excuses"},
		"a hook fails, and may":            {promise: NotKept, marks: Marks{began}, recorded: true},
		"it fails, and nobody is told":     {promise: NotKept, marks: Marks{began}, want: "record does not say so"},
		"a removal is undone":              {promise: Kept, stays: true, marks: Marks{began, undone}},
		"it is called off before any hook": {promise: Kept, stays: true},
		"the undo is lost":                 {promise: Kept, stays: true, marks: Marks{began}, want: "no undo"},
		"a call comes after its undo":      {promise: Kept, stays: true, marks: Marks{call(14, HookUndone, "a.1"), call(15, HookBegan, "a.1")}, want: "no undo"},
		"a second attempt follows an undo": {promise: Kept, marks: append(Marks{began, undone}, again...)},
		"it follows none":                  {promise: Kept, marks: append(Marks{began}, again...), want: "no undo"},
		"a call comes twice":               {promise: Kept, marks: Marks{call(9, HookBegan, "a.1"), call(10, HookBegan, "a.1"), call(12, HookDone, "a.1")}},
		"a Job runs twice":                 {promise: Kept, marks: Marks{job(9, HookBegan, "a.1"), began, done}, want: "ran twice"},
		"an undo's Job runs twice":         {promise: Kept, stays: true, marks: Marks{began, undone, undone}, want: "ran twice"},
		"members take turns":               {promise: Kept, marks: Marks{began, done, job(13, HookBegan, "b.1"), job(15, HookDone, "b.1")}},
		"they do not":                      {promise: Kept, marks: Marks{began, done, job(11, HookBegan, "b.1")}, faults: crash, want: "at once: a and b"},
		"one has lost its turn":            {promise: KeptIfCalm, marks: Marks{began, job(21, HookBegan, "b.1"), job(22, HookDone, "a.1")}, faults: crash, recorded: true},
	} {
		t.Run(name, func(t *testing.T) {
			ask := Ask{InTurns: true, Subjects: []Subject{{Name: "a", ID: "a", Promise: tc.promise}, {Name: "b", ID: "b"}}}
			seen := Outcome{
				Marks: tc.marks, Ending: map[string]time.Time{"a": at(20)},
				Present: map[string]bool{"a": tc.stays}, Unprepared: map[string]bool{"a": tc.recorded},
			}
			expectVerdict(t, judgePreparations(ask, tc.faults, seen), tc.want)
		})
	}
}

func TestJudgeCountsThePodsOfAWorkloadThatPrepares(t *testing.T) {
	log := Log{Asks: []Ask{{App: "web", Pods: 2, Subjects: []Subject{{Name: "a", ID: "a", Promise: Kept}}}}}
	for name, tc := range map[string]struct {
		seen Outcome
		want string
	}{
		"all is well":        {Outcome{Pods: map[string]int{"web": 2, "db": 1}}, ""},
		"one is missing":     {Outcome{Pods: map[string]int{"web": 1}}, "1 pods instead of 2"},
		"there is a stray":   {Outcome{Pods: map[string]int{"web": 3}}, "3 pods instead of 2"},
		"one is detached":    {Outcome{Pods: map[string]int{"web": 2}, Detached: []string{"a"}}, "a is detached"},
		"one was not undone": {Outcome{Pods: map[string]int{"web": 2}, Marks: Marks{{Progress: HookBegan, Attempt: "a.1"}}}, "no undo"},
	} {
		t.Run(name, func(t *testing.T) {
			tc.seen.Present = map[string]bool{"a": true}
			expectVerdict(t, Judge(log, tc.seen), tc.want)
		})
	}
}
