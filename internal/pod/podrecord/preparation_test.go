package podrecord

import (
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// refuse begins a preparation in the record, at a second.
func refuse(t *testing.T, rec *v1alpha1.Termination, why notice.Reason, second int) *v1alpha1.Termination {
	t.Helper()
	pod := runningPod(t)
	if rec == nil {
		rec = Blank(RefOf(pod), "")
	}
	b := Beginning{Pod: pod, Verdict: reason.Verdict{Reason: why, Actor: "the owner"}, Now: at(second)}
	BeginPreparation(rec, b, v1alpha1.Preparation{Eviction: why == notice.ReasonEviction}, "leave")
	return rec
}

func prepareHook(name string, result v1alpha1.Result, attempts int32) v1alpha1.Action {
	return v1alpha1.Action{Name: name, Stage: v1alpha1.StagePrepare, Result: result, Attempts: attempts}
}

func TestEachAttemptToRemoveAPodHasItsOwnID(t *testing.T) {
	rec := refuse(t, nil, notice.ReasonScaleDown, 0)
	first := rec.Status.Notice.ID
	if rec.Status.Phase != v1alpha1.PhasePreparing || !rec.Status.Preparing() || StopBegan(rec) || MayPrepare(rec) || !plan.IsPodsEnd(first, "uid") {
		t.Fatalf("the record begins as %+v", rec.Status)
	}
	rec.Status.Actions = []v1alpha1.Action{prepareHook("leave", v1alpha1.ResultSucceeded, 1)}
	if EndUndone(rec, "it was scaled up", at(5)); rec.Status.Phase != v1alpha1.PhaseCancelled || !MayPrepare(rec) {
		t.Fatalf("the record ends as %+v", rec.Status)
	}
	if refuse(t, rec, notice.ReasonUpdate, 9); rec.Status.Notice.ID == first || reasonOf(rec) != notice.ReasonUpdate || len(rec.Status.Actions) > 0 {
		t.Errorf("the second attempt begins as %+v", rec.Status)
	}
}

func TestOnlyAMemberThatWasScaledAwayPreparesAfterItsEnd(t *testing.T) {
	for why, want := range map[notice.Reason]bool{notice.ReasonScaleDown: true, notice.ReasonCompletion: false, notice.ReasonUpdate: false} {
		rec := begin(runningPod(t), "", why)
		if got := MayPrepare(rec); got != want {
			t.Errorf("after %s it may prepare: %t", why, got)
		}
		if rec.Status.StoppedAt = record.Instant(at(1)); MayPrepare(rec) {
			t.Errorf("after %s it may prepare, though its cleanup has begun", why)
		}
	}
}

func TestATakeOverRepeatsNoHookAndEndsInADelete(t *testing.T) {
	rec := refuse(t, nil, notice.ReasonEviction, 0)
	before := rec.Status.Notice.ID
	rec.Status.Preparation.TurnAt, rec.Status.Preparation.ReadyAt = record.Instant(at(1)), record.Instant(at(2))
	rec.Status.Actions = []v1alpha1.Action{
		prepareHook("flush", v1alpha1.ResultSucceeded, 1), prepareHook("leave", v1alpha1.ResultSkipped, 0), prepareHook("surge", v1alpha1.ResultRunning, 1),
	}
	TakeOver(rec, reason.Verdict{Reason: notice.ReasonScaleDown}, at(3))
	p := rec.Status.Preparation
	if results(rec) != "Succeeded" || reasonOf(rec) != notice.ReasonScaleDown || rec.Status.Notice.ID == before || p.Eviction || p.ReadyAt != nil || p.TurnAt == nil {
		t.Errorf("got %+v with %+v", rec.Status, p)
	}
}

func TestTheStopGetsTheReasonThatWasFixed(t *testing.T) {
	hook := func(result v1alpha1.Result, attempts int32) func(*v1alpha1.TerminationStatus) {
		return func(s *v1alpha1.TerminationStatus) {
			s.Actions = []v1alpha1.Action{prepareHook("leave", result, attempts)}
		}
	}
	queued, running, done := hook(v1alpha1.ResultPending, 0), hook(v1alpha1.ResultRunning, 1), hook(v1alpha1.ResultSucceeded, 1)
	released := func(s *v1alpha1.TerminationStatus) { s.Preparation.GivenUp = "the pod was released" }
	undoing := func(s *v1alpha1.TerminationStatus) { done(s); s.Preparation.CalledOff = "it was scaled up" }
	for name, c := range map[string]struct {
		fixed       notice.Reason
		state       func(*v1alpha1.TerminationStatus)
		fresh, want notice.Reason
	}{
		"our own delete is no person's":          {"Update", done, "Deletion", "Update"},
		"nor is it after a release":              {"Update", released, "Deletion", "Update"},
		"a person deletes a pod that queues":     {"Eviction", queued, "Deletion", "Deletion"},
		"or one that is being undone":            {"ScaleDown", undoing, "Deletion", "Deletion"},
		"a member that left is wanted again":     {"ScaleDown", done, "Deletion", "ScaleDown"},
		"its set goes on to zero":                {"ScaleDown", done, "ScaleToZero", "ScaleDown"},
		"its set is deleted":                     {"ScaleDown", done, "OwnerDeletion", "ScaleDown"},
		"the set is deleted before it has left":  {"ScaleDown", running, "OwnerDeletion", "OwnerDeletion"},
		"an evicted pod's namespace is deleted":  {"Eviction", done, "NamespaceDeletion", "NamespaceDeletion"},
		"an evicted member has been scaled away": {"Eviction", done, "ScaleDown", "ScaleDown"},
	} {
		t.Run(name, func(t *testing.T) {
			rec, pod := refuse(t, nil, c.fixed, 0), runningPod(t)
			c.state(&rec.Status)
			id, hooks := rec.Status.Notice.ID, len(rec.Status.Actions)
			deleteWith(pod, 30)
			Begin(rec, Beginning{Pod: pod, Verdict: reason.Verdict{Reason: c.fresh, Actor: "the deleter"}, Now: began})
			actor := "the deleter"
			if c.want == c.fixed {
				actor = "the owner"
			}
			if got := rec.Status.Notice; reasonOf(rec) != c.want || got.Actor != actor || got.ID != id {
				t.Errorf("the notice is %+v, want %s by %s", got, c.want, actor)
			}
			if hooks > 0 && record.FindAction(rec, v1alpha1.StagePrepare, "", "leave") == nil {
				t.Error("the stop has lost the hook's result")
			}
		})
	}
}
