package hook

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	jobdriver "postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/notice"
)

const guard = "when: {reasons: [Deletion]}"

// leaveAndWipe is two Job hooks that are tried once.
func leaveAndWipe(leave, wipe string) string {
	return fmt.Sprintf("[{name: leave, retries: 0, job: {%s}, %s}, {name: wipe, retries: 0, job: {%[1]s}, %[3]s}]", anyTemplate, leave, wipe)
}

func TestAHookRunsOnlyOnceItsNeedsHaveSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		leave, wipe string
		code        int32
		want        string
	}{
		"guarded work needs earlier guarded work":  {leave: guard, wipe: guard, code: 1, want: "Failed Missed"},
		"and runs once that has succeeded":         {leave: guard, wipe: guard, want: "Succeeded Running"},
		"an intention guards too":                  {leave: guard, wipe: "when: {intentions: [NoRestart]}", code: 1, want: "Failed Missed"},
		"exceptReasons does not":                   {leave: guard, wipe: "when: {exceptReasons: [Update]}", code: 1, want: "Failed Running"},
		"unguarded work is no default need":        {wipe: guard, code: 1, want: "Failed Running"},
		"nor is work for another reason":           {leave: "when: {reasons: [ScaleDown]}", wipe: guard, want: "Skipped Succeeded"},
		"an empty list needs nothing":              {leave: guard, wipe: guard + ", needs: []", code: 1, want: "Failed Running"},
		"any hook can name a need":                 {wipe: "needs: [leave]", code: 1, want: "Failed Missed"},
		"a named need that was skipped is not met": {leave: "when: {reasons: [ScaleDown]}", wipe: "needs: [leave]", want: "Skipped Missed"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, leaveAndWipe(c.leave, c.wipe))
			w.reconcile()
			w.exit(c.code)
			w.reconcile()
			w.expectResults(c.want)
		})
	}
}

func TestAHooksNoticeListsTheEarlierActions(t *testing.T) {
	w := newWorld(t, leaveAndWipe("", ""))
	w.reconcile()
	w.exit(1)
	w.reconcile()
	var told notice.Notice
	w.must(json.Unmarshal([]byte(w.jobs()[0].Spec.Template.Annotations[jobdriver.AnnotationNotice]), &told))
	if want := []notice.Action{{Name: "leave", Stage: "After", Result: "Failed"}}; !slices.Equal(told.Actions, want) {
		t.Errorf("the notice lists %+v", told.Actions)
	}
}

// missedAndHeld has a wipe that holds its subject because the leave failed.
func missedAndHeld(t *testing.T) *world {
	w := newWorld(t, leaveAndWipe(guard, guard+", onFailure: Hold"))
	w.reconcile()
	w.exit(1)
	if progress := w.reconcile(); !progress.Held || !strings.Contains(progress.Waiting, `needs hook "leave", which failed`) {
		t.Fatalf("got %+v", progress)
	}
	return w
}

func TestWhatEndsTheHoldOfAMissedHook(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(*world)
		want   string
		held   bool
	}{
		"nothing":                       {func(*world) {}, "Failed Missed", true},
		"a retry runs the need again":   {func(w *world) { w.run.Retry = "1" }, "Running Pending", false},
		"a retry may ignore the needs":  {func(w *world) { w.run.Retry, w.ignoreNeeds = "1", "1" }, "Failed Running", false},
		"but only the one that says so": {func(w *world) { w.run.Retry, w.ignoreNeeds = "2", "1" }, "Running Pending", false},
		"the notice changes":            {func(w *world) { w.run.Notice.Reason = notice.ReasonUpdate }, "Failed Skipped", false},
		"the namespace is deleted": {func(w *world) {
			w.must(w.client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: testNamespace}}))
		}, "Failed Missed", false},
	} {
		t.Run(name, func(t *testing.T) {
			w := missedAndHeld(t)
			c.happen(w)
			if progress := w.reconcile(); progress.Held != c.held {
				t.Errorf("got %+v", progress)
			}
			w.expectResults(c.want)
		})
	}
}

func TestADoubtMissesEachNodeUntilAPersonOverridesIt(t *testing.T) {
	w := eachNodeWorld(t, "onFailure: Hold")
	w.run.Doubt = "the cascade is not known"
	if !w.reconcile().Held {
		t.Error("the hook holds nothing")
	}
	w.expect(v1alpha1.ResultMissed, 0, "cascade")
	w.run.Retry, w.ignoreNeeds = "1", "1"
	w.reconcile()
	w.expectNodes("a:Running b:Running")
}

func TestIgnoringNeedsRunsTheHooksThatWereMissedFirst(t *testing.T) {
	hook := func(name, more string) string {
		return "{name: " + name + ", " + guard + more + ", retries: 0, job: {podTemplate: {spec: {containers: [{name: c, image: i}]}}}}"
	}
	for name, c := range map[string]struct {
		ignoreAgain string
		want        string
	}{
		"a plain retry runs the backup again": {"1", "Failed Running Pending"},
		"and it can be ignored too":           {"2", "Failed Failed Running"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "["+hook("leave", "")+", "+hook("backup", "")+", "+hook("wipe", ", onFailure: Hold")+"]")
			w.reconcile()
			w.exit(1)
			w.reconcile()
			w.run.Retry, w.ignoreNeeds = "1", "1"
			w.reconcile()
			w.expectResults("Failed Running Pending")
			w.exit(1)
			w.reconcile()
			w.expectResults("Failed Failed Missed")
			w.run.Retry, w.ignoreNeeds = "2", c.ignoreAgain
			w.reconcile()
			w.expectResults(c.want)
		})
	}
}
