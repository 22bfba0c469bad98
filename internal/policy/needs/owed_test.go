package needs

import (
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
)

func TestFailedWorkIsStillNeededOnceItIsTakenOutOfThePolicy(t *testing.T) {
	hook := func(name, reason string) string {
		return "{name: " + name + ", when: {reasons: [" + reason + "]}, http: {}}"
	}
	leave, wipe := hook("leave", "ScaleDown"), hook("wipe", "ScaleDown")
	policy := func(spec string) Sequence {
		var parsed v1alpha1.TerminationPolicySpec
		if err := yaml.UnmarshalStrict([]byte(spec), &parsed); err != nil {
			t.Fatal(err)
		}
		return OfPod(parsed, nil)
	}
	for name, c := range map[string]struct {
		prepare, wipe string
		wiped         bool
	}{
		"it is mended":                    {prepare: leave, wipe: wipe, wiped: true},
		"it is renamed":                   {prepare: hook("depart", "ScaleDown"), wipe: wipe, wiped: true},
		"it is removed":                   {prepare: hook("other", "Eviction"), wipe: wipe},
		"it no longer matches":            {prepare: hook("leave", "Eviction"), wipe: wipe},
		"the wipe is told to need no one": {prepare: hook("other", "Eviction"), wipe: "{name: wipe, needs: [], when: {reasons: [ScaleDown]}, http: {}}", wiped: true},
	} {
		rec := &v1alpha1.Termination{Status: v1alpha1.TerminationStatus{
			Notice:  v1alpha1.Notice{Reason: "ScaleDown"},
			Actions: []v1alpha1.Action{{Stage: v1alpha1.StagePrepare, Name: "leave", Result: v1alpha1.ResultFailed, Attempts: 1}},
		}}
		before, next := policy("{prepare: ["+leave+"], cleanup: ["+wipe+"]}"), policy("{prepare: ["+c.prepare+"], cleanup: ["+c.wipe+"]}")
		before.KeepOwed(rec, before.Failed(rec), next, time.Now())
		if ran := next[0]; ran.Matches(record.Notice(rec, nil)) {
			record.ListAction(rec, ran.Stage, ran.Name).Result = v1alpha1.ResultSucceeded
		}
		next = next.WithOwed(rec)
		last := next[len(next)-1]
		if unmet := plan.Unmet(next.Needs(last), next.NoticeFor(last, record.Notice(rec, nil), rec)); (unmet == "") != c.wiped {
			t.Errorf("%s: the wipe is kept back by %q", name, unmet)
		}
	}
}
