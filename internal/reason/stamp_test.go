package reason

import (
	"testing"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

func TestStampCountsOnlyForItsOwnDelete(t *testing.T) {
	stamped := func(uid string, age time.Duration) change {
		encoded, err := plan.Stamp{Version: plan.Version, UID: uid, At: now.Add(-age), Grace: 30 * time.Second,
			Reason: notice.ReasonDeletion, Intention: notice.IntentionNoRestart}.Encode()
		if err != nil {
			t.Fatal(err)
		}
		return annotated(v1alpha1.AnnotationStamp, encoded)
	}
	kubeletsLastDelete := func(e *Evidence) { e.Pod.DeletionTimestamp, e.Pod.DeletionGracePeriodSeconds = ago(0), new(int64(0)) }
	for name, c := range map[string]struct {
		facts  []change
		counts bool
	}{
		"its delete came":                     {[]change{stamped("uid", 0), terminating}, true},
		"the kubelet has rewritten the times": {[]change{stamped("uid", 80*time.Second), kubeletsLastDelete}, true},
		"a drain came after its delete":       {[]change{stamped("uid", 0), terminating, condition(disruptedByEviction, -5*time.Second)}, true},
		"an eviction failed before it":        {[]change{stamped("uid", 0), terminating, condition(disruptedByEviction, time.Minute)}, true},
		"its delete was denied":               {[]change{stamped("uid", 0)}, false},
		"it was denied, and an eviction came": {[]change{stamped("uid", 300*time.Millisecond), evicted}, false},
		"it is from long before the delete":   {[]change{stamped("uid", 2*time.Minute), terminating}, false},
		"it was copied from another pod":      {[]change{stamped("other", 0), terminating}, false},
		"it is not a stamp":                   {[]change{annotated(v1alpha1.AnnotationStamp, "{"), terminating}, false},
	} {
		pod := world(c.facts...).Pod
		if counts := StampCounts(StampOn(pod), pod); counts != c.counts {
			t.Errorf("%s: the stamp counts: %t", name, counts)
		}
	}
}

func TestTwoDeletersStopReplacingEachOthersStamp(t *testing.T) {
	var present *plan.Stamp
	writes := 0
	for round := range 10 * maxRewrites {
		next := plan.Stamp{At: now, Reason: notice.ReasonScaleDown, Actor: []string{admin, setCtl}[round%2]}
		if stamp, changed := Restamp(present, next); changed {
			present = &stamp
			writes++
		}
	}
	if writes != maxRewrites+1 || present.Reason != notice.ReasonUnknown {
		t.Errorf("%d writes left %+v", writes, present)
	}
	if _, changed := Restamp(present, plan.Stamp{At: now.Add(timing.StampReuse)}); !changed {
		t.Error("a later delete does not get a stamp of its own")
	}
}
