package prepare

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
)

func TestWhichHooksDelayARemoval(t *testing.T) {
	handOver := v1alpha1.PrepareHook{Name: "hand-over", When: when("ScaleDown", "Update"), Job: &v1alpha1.JobHook{}}
	hooks := Hooks{leave, handOver, flush, surge, clients}
	for name, c := range map[string]struct {
		seen Situation
		why  notice.Reason
		want string
	}{
		"a member is scaled away":         {given(member(2)), "ScaleDown", "leave hand-over flush clients"},
		"a member is updated":             {given(member(3)), "Update", "hand-over flush"},
		"a scale to zero is no ScaleDown": {given(member(0)), "ScaleToZero", "flush clients"},
		"a replica is evicted":            {given(replica(3, 3)), "Eviction", "flush surge clients"},
		"a surplus replica has no heir":   {given(replica(3, 2)), "ScaleDown", "leave hand-over flush clients"},
		"an agent outlasts its clients":   {given(daemon("1"), deselected), "NodeMismatch", "flush clients"},
		"an agent's rollout does not":     {given(daemon("1")), "Update", "hand-over flush"},
		"an unready pod still runs":       {given(member(3), unready), "Update", "hand-over flush"},

		"a crash loop is mended at once":         {given(member(3), crashLooping), "Update", ""},
		"a failed pod is replaced at once":       {given(member(3), inPhase(corev1.PodFailed)), "Update", ""},
		"a pending pod is evicted at once":       {given(replica(3, 3), inPhase(corev1.PodPending)), "Eviction", ""},
		"so is one on an unreachable node":       {given(replica(3, 3), unreachable), "Eviction", ""},
		"a crash-looping member still leaves":    {given(member(2), crashLooping), "ScaleDown", "leave hand-over"},
		"so does a failed one":                   {given(member(2), inPhase(corev1.PodFailed)), "ScaleDown", "leave hand-over"},
		"and one that is on a node out of touch": {given(member(2), unreachable), "ScaleDown", "leave hand-over"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := names(hooks.Delaying(toldOf(c.why), c.seen).Plain()); got != c.want {
				t.Errorf("it waits for %q, want %q", got, c.want)
			}
		})
	}
	for _, why := range []notice.Reason{
		notice.ReasonDeletion, notice.ReasonOwnerDeletion, notice.ReasonNamespaceDeletion, notice.ReasonPreemption,
		notice.ReasonIntolerableTaint, notice.ReasonNodeLost, notice.ReasonCompletion,
	} {
		if got := hooks.Delaying(toldOf(why), given(replica(3, 3))); len(got) > 0 {
			t.Errorf("%s waits for %q", why, names(got.Plain()))
		}
	}
}

func TestOnlyThreeControllersAreDelayed(t *testing.T) {
	for name, c := range map[string]struct {
		seen Situation
		want bool
	}{
		"a StatefulSet":          {given(member(3)), true},
		"a DaemonSet":            {given(daemon("1")), true},
		"a Deployment's set":     {given(replica(3, 2)), true},
		"a ReplicaSet by itself": {given(ownedBy("ReplicaSet", &appsv1.ReplicaSet{})), false},
		"no owner":               {given(), false},
	} {
		if got := c.seen.OwnerDelays(); got != c.want {
			t.Errorf("%s is delayed: %t", name, got)
		}
	}
}

func TestAReplacementIsSkippedWhereTwoPodsMustNotRun(t *testing.T) {
	for name, c := range map[string]struct {
		seen Situation
		want string
	}{
		"the default strategy":            {given(replica(1, 1)), ""},
		"a share of one pod rounds up":    {given(replica(1, 1), maxSurge("25%")), ""},
		"Recreate":                        {given(replica(1, 1), recreate), "Recreate"},
		"no surge":                        {given(replica(1, 1), maxSurge("0")), "maxSurge: 0"},
		"no surge, as a share":            {given(replica(1, 1), maxSurge("0%")), "maxSurge: 0"},
		"a claim":                         {given(replica(1, 1), func(s *Situation) { s.ExclusiveClaim = "data" }), "data is ReadWriteOnce"},
		"another kind of owner":           {given(member(3)), "StatefulSet"},
		"no owner":                        {given(), "no owner"},
		"the successor has been let come": {given(detached(1, "1"), recreate), ""},
	} {
		t.Run(name, func(t *testing.T) { expectCause(t, Needless(surge, toldOf("Eviction"), c.seen), c.want) })
	}
}

func TestHooksRunInOrderButForAReplacementWithoutATurn(t *testing.T) {
	s, hooks := given(replica(1, 1)), Hooks{flush, surge}
	for name, c := range map[string]struct {
		hasTurn bool
		running []string
		want    string
	}{
		"the budget has room":           {true, nil, "flush surge"},
		"the budget has none":           {false, nil, "surge flush"},
		"the replacement has made room": {true, []string{"surge"}, "surge flush"},
	} {
		rec := preparing(s, "Eviction", c.running...)
		if !c.hasTurn {
			rec.Status.Preparation.TurnAt = nil
		}
		if got := names(hooks.ToRun(rec, s, now)); got != c.want {
			t.Errorf("%s: the order is %q, want %q", name, got, c.want)
		}
	}
}

func TestAPodThatDiesIsHeldOnlyForItsLeave(t *testing.T) {
	s := given(member(2), crashLooping)
	rec := preparing(s, "ScaleDown", "flush")
	run := Hooks{flush, leave}.ToRun(rec, s, now)
	if got := results(rec); got != "flush:Cancelled" || run[0].OnFailure != v1alpha1.HookContinue || run[1].OnFailure != v1alpha1.HookHold {
		t.Errorf("the record has %q, and the hooks are %+v", got, run)
	}
}

func TestHooksThatBeganAreUndoneLastFirst(t *testing.T) {
	for name, c := range map[string]struct {
		hooks    Hooks
		running  []string
		want     string
		possible bool
	}{
		"nothing has begun":              {Hooks{leave, flush}, nil, "", true},
		"both have begun":                {Hooks{undoable(leave), undoable(flush)}, []string{"leave", "flush"}, "flush leave", true},
		"the later one has not":          {Hooks{undoable(leave), flush}, []string{"leave"}, "leave", true},
		"a wait needs no undo":           {Hooks{clients, undoable(flush)}, []string{"clients", "flush"}, "flush", true},
		"one that began can't be undone": {Hooks{leave, undoable(flush)}, []string{"leave", "flush"}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			undos, possible := c.hooks.Undos(preparing(given(), "ScaleDown", c.running...))
			if names(undos) != c.want || possible != c.possible {
				t.Errorf("got %q, possible: %t", names(undos), possible)
			}
			for _, undo := range undos {
				if undo.Job != nil || undo.HTTP.Path != "/undo" || undo.When != nil || undo.OnFailure != v1alpha1.HookHold {
					t.Errorf("the undo is %+v", undo)
				}
			}
		})
	}
}

func TestGuardedHooksThatAPodWentWithoutAreMissed(t *testing.T) {
	for name, c := range map[string]struct {
		why     notice.Reason
		running []string
		want    string
	}{
		"the guard matches":            {"ScaleDown", nil, "leave:Missed flush:Skipped surge:Skipped"},
		"it does not":                  {"Deletion", nil, "leave:Skipped flush:Skipped surge:Skipped"},
		"what began is never Skipped":  {"Eviction", []string{"leave", "flush"}, "leave:Cancelled flush:Cancelled surge:Skipped"},
		"a guarded hook was overtaken": {"ScaleDown", []string{"leave"}, "leave:Missed flush:Skipped surge:Skipped"},
	} {
		t.Run(name, func(t *testing.T) {
			rec, hooks := preparing(given(), c.why, c.running...), Hooks{leave, flush, surge}
			rec.Status.Actions = append(rec.Status.Actions, v1alpha1.Action{Name: "step", Stage: v1alpha1.StageStep, Result: v1alpha1.ResultPending})
			hooks.Forgo(rec, nil, "a person deleted it", now)
			if got := results(rec); got != c.want+" step:Pending" || !hooks.Listed(rec) {
				t.Errorf("the record has %q, want %q before the step", got, c.want)
			}
		})
	}
}
