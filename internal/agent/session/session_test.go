//go:build linux

package session

import (
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

const (
	scaleDown, scaleToZero = notice.ReasonScaleDown, notice.ReasonScaleToZero
	ownerDeletion, update  = notice.ReasonOwnerDeletion, notice.ReasonUpdate
)

var began = time.Unix(1000, 0)

// told returns the session of a StatefulSet's pod that has been given these answers.
func told(reasons ...notice.Reason) Session {
	s := Session{Began: began, Grace: time.Minute, Notice: notice.Notice{Reason: notice.ReasonUnknown, Deadline: began.Add(time.Minute)}}
	for _, reason := range reasons {
		s.mergeNotice(notice.Notice{Reason: reason, Intention: notice.IntentionNoRestart, Labels: map[string]string{labelStatefulSetPod: "db-2"}})
	}
	return s
}

func TestANoticeChangesOnlyAwayFromUnknownOrToUpdate(t *testing.T) {
	for _, first := range notice.Reasons() {
		for _, second := range notice.Reasons() {
			want := first
			switch first {
			case notice.ReasonUnknown:
				want = second
			case ownerDeletion, notice.ReasonNodeMismatch, scaleDown, scaleToZero:
				if second == update {
					want = update
				}
			}
			if got := told(first, second).Notice.Reason; got != want {
				t.Errorf("%s and then %s gave %s, want %s", first, second, got, want)
			}
			if got := told(second).Resume(told(first)).Notice.Reason; got != want {
				t.Errorf("%s and then %s in a second hook gave %s, want %s", first, second, got, want)
			}
		}
	}
}

func TestAnUpdateGainsASuccessorAndNeverLosesIt(t *testing.T) {
	s := told(ownerDeletion, update)
	for _, intention := range []notice.Intention{notice.IntentionRestartInPlace, notice.IntentionNoRestart} {
		if s.mergeNotice(notice.Notice{Reason: update, Intention: intention}); s.Notice.Intention != notice.IntentionRestartInPlace {
			t.Errorf("after an answer of %s, the intention is %s", intention, s.Notice.Intention)
		}
	}
}

func TestWhetherADeferredContainerRuns(t *testing.T) {
	on := func(reasons ...notice.Reason) plan.Deferred {
		return plan.Deferred{When: &plan.When{Reasons: reasons}, InitContainers: []string{"restore"}}
	}
	afterLeave := func(d plan.Deferred) plan.Deferred {
		d.Needs = []plan.Need{{Stage: plan.StageStep, Container: "db", Name: "leave", When: d.When}}
		return d
	}
	leave := func(result string) func(*Session) {
		return func(s *Session) {
			s.PeerActions = []notice.Action{{Name: "leave", Stage: "Step", Container: "db", Result: result}}
		}
	}
	confirmedAfter := func(d time.Duration) func(*Session) { return func(s *Session) { s.ConfirmedAt = began.Add(d) } }
	initializing := func(s *Session) { s.Running = []string{"restore"} }
	const runs, unconfirmed = ": ", "Missed: the controller did not confirm"
	for name, tc := range map[string]struct {
		session  Session
		change   func(*Session)
		deferred plan.Deferred
		want     string
	}{
		"a reason that was confirmed late enough":  {told(ownerDeletion), confirmedAfter(timing.LookAgainAfter), on(ownerDeletion), runs},
		"a reason that was confirmed too early":    {told(ownerDeletion), confirmedAfter(time.Second), on(ownerDeletion), unconfirmed},
		"an unconfirmed NodeMismatch":              {told(notice.ReasonNodeMismatch), nil, on(notice.ReasonNodeMismatch), unconfirmed},
		"an unconfirmed ScaleDown of a member":     {told(scaleDown), nil, on(scaleDown), unconfirmed},
		"a Deployment's ScaleDown is never undone": {told(scaleDown), func(s *Session) { s.Notice.Labels = nil }, on(scaleDown), runs},
		"an Eviction is never undone":              {told(notice.ReasonEviction), nil, on(notice.ReasonEviction), runs},
		"a guard on the intention":                 {told(scaleToZero), nil, plan.Deferred{When: &plan.When{Intentions: []notice.Intention{notice.IntentionNoRestart}}}, unconfirmed},
		"an Update that has no successor":          {told(update), nil, plan.Deferred{When: &plan.When{Intentions: []notice.Intention{notice.IntentionNoRestart}}}, unconfirmed},
		"no guard":                                 {told(ownerDeletion), nil, plan.Deferred{When: &plan.When{ExceptReasons: []notice.Reason{update}}}, runs},
		"a guard that names Update":                {told(ownerDeletion), nil, on(ownerDeletion, update), runs},
		"a guard that names Unknown":               {told(ownerDeletion), nil, on(ownerDeletion, notice.ReasonUnknown), runs},
		"a grace period that ends before the check": {
			told(ownerDeletion), func(s *Session) { s.Notice.Deadline = began.Add(3 * time.Second) }, on(ownerDeletion), "Missed: OwnerDeletion can be confirmed only after 4s",
		},

		"a member that has left needs no confirmation":       {told(scaleDown), leave("Succeeded"), afterLeave(on(scaleDown)), runs},
		"a member that failed to leave":                      {told(scaleDown), leave("Failed"), afterLeave(on(scaleDown)), "Missed: it needs"},
		"an undone ScaleDown of a member that has left":      {told(scaleDown, update), leave("Succeeded"), afterLeave(on(scaleDown)), runs},
		"an undone ScaleDown of one that failed to leave":    {told(scaleDown, update), leave("Failed"), afterLeave(on(scaleDown)), "Skipped"},
		"an undone ScaleDown with no need":                   {told(scaleDown, update), leave("Succeeded"), on(scaleDown), "Skipped"},
		"an undone ScaleToZero, although the need succeeded": {told(scaleToZero, update), leave("Succeeded"), afterLeave(on(scaleToZero)), "Skipped"},

		"guarded, beside an init container":   {told(notice.ReasonDeletion), initializing, on(notice.ReasonDeletion), "Missed: init container restore"},
		"unguarded, beside an init container": {told(notice.ReasonDeletion), initializing, plan.Deferred{InitContainers: []string{"restore"}}, runs},
	} {
		if tc.change != nil {
			tc.change(&tc.session)
		}
		refusal := tc.session.AdmitDeferred(tc.deferred)
		if got := string(refusal.Outcome) + ": " + refusal.Why; !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
