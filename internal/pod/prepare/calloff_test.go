package prepare

import (
	"slices"
	"testing"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

func TestARemovalIsCalledOffWhenTheOwnerWantsThePodAgain(t *testing.T) {
	four := replica(4, 4)
	for name, c := range map[string]struct {
		seen  Situation
		why   notice.Reason
		peers Peers
		want  string
	}{
		"a scale-down stands":          {seen: given(member(2)), why: "ScaleDown"},
		"it goes on to zero":           {seen: given(member(0)), why: "ScaleDown"},
		"it is undone":                 {seen: given(member(3)), why: "ScaleDown", want: "wants the pod's place again"},
		"a scale to zero is undone":    {seen: given(member(3)), why: "ScaleToZero", want: "scaled up again"},
		"a rollout stands":             {seen: given(member(3)), why: "Update"},
		"it is rolled back":            {seen: given(member(3), upToDate), why: "Update", want: "as it is"},
		"an agent's rollout stands":    {seen: given(daemon("1")), why: "Update"},
		"that is rolled back":          {seen: given(daemon("1"), upToDate), why: "Update", want: "as it is"},
		"a node stays deselected":      {seen: given(daemon("1"), deselected), why: "NodeMismatch"},
		"it is selected again":         {seen: given(daemon("1")), why: "NodeMismatch", want: "selects node n1 again"},
		"an evicted pod is wanted too": {seen: given(member(3), upToDate), why: "Eviction"},

		"a victim in place stands":           {seen: given(replica(4, 3)), why: "ScaleDown"},
		"its set is scaled back":             {seen: given(four), why: "ScaleDown", want: "wants the pod again"},
		"halfway back, the first one stands": {seen: given(replica(4, 3)), why: "ScaleDown", peers: Peers{picked("a", 1, four)}},
		"and the second is wanted":           {seen: given(replica(4, 3)), why: "ScaleDown", peers: Peers{picked("z", -1, four)}, want: "wants the pod again"},
		"a pod that has left its set is not": {seen: given(detached(4, "4")), why: "ScaleDown"},
	} {
		t.Run(name, func(t *testing.T) { expectCause(t, Reversed(preparing(c.seen, c.why), c.seen, c.peers).Why, c.want) })
	}
}

func TestAnEvictionIsCalledOffOnceItsDrainHasStopped(t *testing.T) {
	const never = -1
	// The first eviction comes at 0, and the cordon is lifted at 10.
	for name, c := range map[string]struct {
		throughout, atFirst, later []fact
		evictions                  []int
		calledOffAt                int
	}{
		"the drain is interrupted":       {atFirst: []fact{cordoned}, evictions: []int{5}, calledOffAt: 23},
		"it goes on for a while":         {atFirst: []fact{cordoned}, evictions: []int{5, 15, 25, 35}, calledOffAt: 48},
		"the cordon stays":               {throughout: []fact{cordoned}, calledOffAt: never},
		"there was no cordon":            {calledOffAt: never},
		"an autoscaler has given up":     {atFirst: []fact{cordoned, autoscaled}, calledOffAt: never},
		"an autoscaler takes the node":   {atFirst: []fact{cordoned}, later: []fact{autoscaled}, calledOffAt: never},
		"the member is scaled away, too": {throughout: []fact{member(1)}, atFirst: []fact{cordoned}, calledOffAt: never},
	} {
		t.Run(name, func(t *testing.T) {
			s := given(slices.Concat(c.throughout, c.atFirst)...)
			rec := preparing(s, s.Verdict(Request{Eviction: true}).Reason)
			p := rec.Status.Preparation
			p.Eviction, p.Cordoned, p.EvictionRefusedAt = true, s.Cordoned(), record.Instant(now)
			calledOffAt := never
			for second := 1; second <= 100 && calledOffAt == never; second++ {
				if second == 10 {
					s = given(slices.Concat(c.throughout, c.later)...)
				}
				s.Now = at(second)
				TrackCordon(p, s)
				if slices.Contains(c.evictions, second) {
					NoteEviction(p, s.Now)
				}
				if Reversed(rec, s, nil).Why != "" {
					calledOffAt = second
				}
			}
			if calledOffAt != c.calledOffAt {
				t.Errorf("it is called off at %d, want %d", calledOffAt, c.calledOffAt)
			}
			if calledOffAt == never && DrainInDoubt(p) {
				t.Error("it is neither called off nor seen through, and keeps its turn for ever")
			}
		})
	}
}

func TestADrainsRetriesChangeNothing(t *testing.T) {
	p := &v1alpha1.Preparation{Cordoned: true, EvictionRefusedAt: record.Instant(now)}
	if NoteEviction(p, at(60)); !p.EvictionRefusedAt.Time.Equal(now) {
		t.Errorf("the record would be written for the eviction at %s", p.EvictionRefusedAt)
	}
}

func TestAScaleDownThatIsFinishedStandsOnlyForItsOwnWork(t *testing.T) {
	revised := reason.Verdict{Reason: notice.ReasonUpdate, Intention: notice.IntentionRestartInPlace}
	for name, c := range map[string]struct {
		why     notice.Reason
		running string
		want    bool
	}{
		"the member has begun to leave":     {"ScaleDown", "leave", true},
		"a restart would do as much":        {"ScaleDown", "flush", false},
		"it has only waited":                {"ScaleDown", "clients", false},
		"a scale to zero never has a leave": {"ScaleToZero", "leave", false},
	} {
		if got := (Hooks{clients, flush, leave}).Stands(preparing(given(member(3)), c.why, c.running), revised); got != c.want {
			t.Errorf("%s: it stands: %t", name, got)
		}
	}
}

func TestTheOwnersRemovalTakesOver(t *testing.T) {
	for name, c := range map[string]struct {
		seen         Situation
		why, deleted notice.Reason
		running      []string
		want         notice.Reason
	}{
		"nothing has changed":               {seen: given(member(3)), why: "Eviction"},
		"an evicted member is scaled away":  {seen: given(member(2)), why: "Eviction", running: []string{"flush"}, want: "ScaleDown"},
		"so is one that is being updated":   {seen: given(member(2)), why: "Update", running: []string{"flush"}, want: "ScaleDown"},
		"an evicted pod is updated":         {seen: given(member(3)), why: "Eviction", deleted: "Update", want: "Update"},
		"a scale-down goes on to zero":      {seen: given(member(0)), why: "ScaleDown", want: "ScaleToZero"},
		"but not once the member leaves":    {seen: given(member(0)), why: "ScaleDown", running: []string{"leave"}},
		"nor if it began as an eviction":    {seen: given(member(0)), why: "ScaleDown", deleted: "ScaleToZero", running: []string{"leave"}, want: "ScaleDown"},
		"nor does a rollout spare its disk": {seen: given(member(3)), why: "ScaleDown", deleted: "Update", running: []string{"leave"}, want: "ScaleDown"},
		"a namespace does not wait":         {seen: given(member(3), func(s *Situation) { s.NamespaceDeleted = true }), why: "Eviction"},
	} {
		t.Run(name, func(t *testing.T) {
			rec := preparing(c.seen, c.why, c.running...)
			if c.deleted != "" {
				rec.Status.Preparation.Eviction = true
				NoteDelete(rec.Status.Preparation, reason.Verdict{Reason: c.deleted, Intention: toldOf(c.deleted).Intention})
			}
			var got notice.Reason
			if next := (Hooks{flush, leave}).Successor(rec, c.seen); next != nil {
				got = next.Reason
			}
			if got != c.want {
				t.Errorf("%q takes over, want %q", got, c.want)
			}
		})
	}
}

func TestTheReasonOfARefusedRemoval(t *testing.T) {
	const controller = "system:kube-controller-manager"
	outdated := func(s *Situation) { s.Pod.Labels["pod-template-generation"] = "1" }
	for name, c := range map[string]struct {
		seen    Situation
		request Request
		want    notice.Reason
	}{
		"an eviction":                  {given(member(3)), Request{Eviction: true}, "Eviction"},
		"a scale-down":                 {given(member(2)), Request{User: controller}, "ScaleDown"},
		"of a member that has died":    {given(member(2), inPhase("Failed")), Request{User: controller}, "ScaleDown"},
		"a rollout":                    {given(daemon("1"), outdated), Request{User: controller}, "Update"},
		"one that would be called off": {given(daemon("1"), outdated, upToDate), Request{User: controller}, "Unknown"},
	} {
		if got := c.seen.Verdict(c.request); got.Reason != c.want {
			t.Errorf("%s is %s (%s), want %s", name, got.Reason, got.Evidence, c.want)
		}
	}
}
