package plan_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func TestStepsEnd(t *testing.T) {
	p := plan.Plan{Reserve: 5 * time.Second, DeferBudget: 10 * time.Second}
	for name, tc := range map[string]struct {
		grace, want time.Duration
		restart     bool
	}{
		"steps leave the reserve and the deferred containers' time": {30 * time.Second, 15 * time.Second, false},
		"a restart leaves only the reserve":                         {30 * time.Second, 25 * time.Second, true},
		"the reserve takes at most half":                            {4 * time.Second, 2 * time.Second, true},
	} {
		start := time.Unix(0, 0)
		if got := p.StepsEnd(start.Add(tc.grace), tc.grace, tc.restart).Sub(start); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestWhichStepsRun(t *testing.T) {
	reasons := func(r ...notice.Reason) *plan.When { return &plan.When{Reasons: r} }
	const restart, unknown, update = notice.ReasonContainerRestart, notice.ReasonUnknown, notice.ReasonUpdate
	for name, tc := range map[string]struct {
		step   plan.Step
		reason notice.Reason
		runs   bool
	}{
		"no when runs for Unknown":           {plan.Step{}, unknown, true},
		"any reason of the list":             {plan.Step{When: reasons(restart, update)}, update, true},
		"Unknown matches only if named":      {plan.Step{When: reasons(update)}, unknown, false},
		"an excepted reason":                 {plan.Step{When: &plan.When{ExceptReasons: []notice.Reason{update}}}, update, false},
		"all of the lists":                   {plan.Step{When: &plan.When{Reasons: []notice.Reason{update}, Intentions: []notice.Intention{notice.IntentionNoRestart}}}, update, false},
		"a restart does not await quiet":     {plan.Step{AwaitQuiet: &plan.AwaitQuiet{}}, restart, false},
		"unless the step asks for it":        {plan.Step{AwaitQuiet: &plan.AwaitQuiet{}, When: reasons(restart)}, restart, true},
		"a restart never awaits a peer exit": {plan.Step{AwaitExit: &plan.AwaitExit{}, When: reasons(restart)}, restart, false},
	} {
		if why := tc.step.Excludes(tc.reason, notice.IntentionUnknown); (why == "") != tc.runs {
			t.Errorf("%s: excluded with %q, want it to run: %t", name, why, tc.runs)
		}
	}
}

func TestSignalsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int{
		"QUIT": 3, "SIGQUIT": 3, "sigterm": 15, "WINCH": 28, "SYS": 31, "RTMIN+3": 37, "SIGRTMAX-14": 50, "RTMAX": 64,
		"": 0, "SIG": 0, "15": 0, "QUITE": 0,
	} {
		if signal, err := plan.ParseSignal(text); signal.Number() != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %q (%d), %v; want %d", text, signal, signal.Number(), err, want)
		}
	}
}

func TestNoticeAnnotationsLeaveOutBookkeepingAndWhatDoesNotFit(t *testing.T) {
	kept := plan.NoticeAnnotations(map[string]string{
		"huge": strings.Repeat("x", 40<<10), "team": "data", "postlude.dev/message": "bye", "postlude.dev/stamp": "{}",
		"kubectl.kubernetes.io/last-applied-configuration": "{}",
	})
	if got, want := slices.Sorted(maps.Keys(kept)), []string{"postlude.dev/message", "team"}; !slices.Equal(got, want) {
		t.Errorf("kept %q, want %q", got, want)
	}
}
