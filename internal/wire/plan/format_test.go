package plan_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"postlude.dev/postlude/internal/wire/plan"
)

func golden(tb testing.TB, name string) string {
	data, err := os.ReadFile("testdata/v1/" + name + ".json")
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// Running pods hold and send what is in testdata/v1. Add to those files when a
// field is added, and never change what they have.
func TestVersion1IsReadAndWrittenAsReleased(t *testing.T) {
	survives[plan.Plan](t, "plan")
	survives[plan.Stamp](t, "stamp")
	survives[plan.Question](t, "question")
	survives[plan.Answer](t, "answer")
	survives[plan.Report](t, "report")
}

func survives[T any](t *testing.T, name string) {
	var value T
	var want, got map[string]any
	if err := json.Unmarshal([]byte(golden(t, name)), &value); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	written, err := json.Marshal(value)
	if err != nil || json.Unmarshal(written, &got) != nil || json.Unmarshal([]byte(golden(t, name)), &want) != nil {
		t.Fatalf("%s: wrote %s, %v", name, written, err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-released +now):\n%s", name, diff)
	}
}

func TestPackedNeedsAreReadWithinALimit(t *testing.T) {
	p, err := plan.Decode(golden(t, "plan-packed"))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]plan.Need{{Stage: plan.StageStep, Container: "db", Name: "leave"}}, p.Defer.Needs); diff != "" {
		t.Errorf("needs (-want +got):\n%s", diff)
	}
	p.Defer.Needs[0].Name = strings.Repeat("x", 5<<20)
	huge, err := p.Encode()
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{huge, `{"v":1,"packedNeeds":"AAAA"}`} {
		if _, err := plan.Decode(text); err == nil || !strings.Contains(err.Error(), "the plan's needs") {
			t.Errorf("%.60s: got %v", text, err)
		}
	}
}

func TestOtherVersionsAreRefusedAndNewFieldsAreNot(t *testing.T) {
	if _, err := plan.Decode(`{"v":2}`); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a plan of version 2: got %v", err)
	}
	if _, err := plan.DecodeStamp(strings.Replace(golden(t, "stamp"), `"v": 1`, `"v": 2`, 1), "0c5c1c0e"); err == nil {
		t.Error("a stamp of version 2 was read")
	}
	if _, err := plan.Decode(`{"v":1,"addedLater":true}`); err != nil {
		t.Errorf("a plan with a new field: got %v", err)
	}
}

func FuzzPlanSurvivesTheEnvironment(f *testing.F) {
	f.Add(golden(f, "plan"))
	f.Add(golden(f, "plan-packed"))
	f.Fuzz(func(t *testing.T, text string) {
		p, err := plan.Decode(text)
		if err != nil {
			return
		}
		first, err := p.Encode()
		if err != nil || strings.ContainsAny(first, "$\x00") {
			t.Fatalf("encoded as %q, %v", first, err)
		}
		if p, err = plan.Decode(first); err != nil {
			t.Fatal(err)
		}
		if second, err := p.Encode(); err != nil || second != first {
			t.Errorf("%q became %q, %v", first, second, err)
		}
	})
}

func FuzzStampIsForThisPodAndFitForTheEnvironment(f *testing.F) {
	f.Add(golden(f, "stamp"))
	f.Add(`{"v":1,"uid":"other","reason":"Update","intention":"Unknown"}`)
	f.Add(`{"v":1,"uid":"0c5c1c0e","reason":"a b","intention":"Unknown"}`)
	f.Add(`{"v":1,"uid":"0c5c1c0e","reason":"Update","intention":"Unknown","message":"\u0000"}`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := plan.DecodeStamp(text, "0c5c1c0e")
		if err == nil && (s.UID != "0c5c1c0e" || !s.Reason.Valid() || !s.Intention.Valid() || strings.Contains(s.Message+s.Actor, "\x00")) {
			t.Errorf("accepted %+v", s)
		}
	})
}
