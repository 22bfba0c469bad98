package podcontroller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

var anyCall = v1alpha1.Hook{Name: "call", HTTP: &v1alpha1.HTTPHook{}}

// deleteOwedACall gives the policy one call, and deletes the pod. An actor leaves a stamp beside it.
func (r *fixture) deleteOwedACall(actor string) {
	r.t.Helper()
	ctx, policy := r.t.Context(), &v1alpha1.TerminationPolicy{}
	r.check(r.cluster.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "p"}, policy))
	policy.Spec.Cleanup = []v1alpha1.Hook{anyCall}
	r.check(r.cluster.Update(ctx, policy))
	r.check(r.cluster.Delete(ctx, r.pod))
	r.check(r.cluster.Get(ctx, client.ObjectKeyFromObject(r.pod), r.pod))
	r.writes = 0
	if actor != "" {
		_, err := r.newController(clock.RealClock{}).Resolver.Stamps.Put(ctx, plan.Stamp{
			Version: plan.Version, UID: string(r.pod.UID), At: time.Now(), Actor: actor, Reason: notice.ReasonDeletion, Intention: notice.IntentionNoRestart,
		})
		r.check(err)
	}
}

func TestAQuickCallIsRecordedOnceAndACrashOnlyRepeatsIt(t *testing.T) {
	for crashes := range 2 {
		r, clk := newFixture(t, 0), clocktesting.NewFakePassiveClock(time.Now())
		r.deleteOwedACall("admin")
		var controller *Reconciler
		for range crashes + 1 {
			controller = r.newController(clk)
			if r.passOf(controller) != nil || !finalizer.Has(r.pod, v1alpha1.FinalizerCleanup) {
				t.Fatal("the record was written, or the pod freed, during the call")
			}
		}
		rec := r.passOf(controller)
		const writes = 4 // The stamp, the record, the finalizer, and the mark of a pod that another finalizer keeps.
		if rec == nil || rec.Status.Phase != v1alpha1.PhaseSucceeded || rec.Status.Notice.Actor != "admin" || r.hooks.started != crashes+1 || r.writes != writes {
			t.Errorf("after %d crashes there were %d calls and %d writes, and the record is %+v", crashes, r.hooks.started, r.writes, rec)
		}
		if len(r.pod.Finalizers) != 1 || len(controller.postponed.byPod) > 0 {
			t.Errorf("the finalizers %v and %d postponed records are left", r.pod.Finalizers, len(controller.postponed.byPod))
		}
	}
}

func TestWhatACrashWouldLoseIsStoredBeforeTheCall(t *testing.T) {
	unstamped, withAgent := newFixture(t, 0), newFixture(t, 0)
	unstamped.deleteOwedACall("")
	withAgent.deleteOwedACall("admin")
	encoded, err := plan.Plan{Version: plan.Version, Container: "app"}.Encode()
	withAgent.check(err)
	withAgent.pod.Spec = corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "app", Env: []corev1.EnvVar{{Name: plan.EnvPlan, Value: encoded}}}}}
	for name, r := range map[string]*fixture{"a reason that no stamp holds": unstamped, "a pod with an agent": withAgent} {
		if rec := r.pass(); rec == nil || r.hooks.started != 1 {
			t.Errorf("%s: there were %d calls, and the record is %+v", name, r.hooks.started, rec)
		}
	}
}

func TestPostponeUntil(t *testing.T) {
	began := time.Unix(1e9, 0)
	stopping := v1alpha1.TerminationStatus{Phase: v1alpha1.PhaseStopping, StartedAt: record.Instant(began)}
	calling := func(attempts int32, result v1alpha1.Result, more ...v1alpha1.Action) v1alpha1.TerminationStatus {
		return v1alpha1.TerminationStatus{Phase: v1alpha1.PhaseCleaningUp, Actions: append(more, v1alpha1.Action{
			Name: anyCall.Name, Stage: v1alpha1.StageCleanup, Result: result, Attempts: attempts,
			StartedAt: record.Instant(began), Deadline: record.Instant(began.Add(time.Minute)),
		})}
	}
	first := calling(1, v1alpha1.ResultRunning)
	prepared := calling(1, v1alpha1.ResultRunning)
	prepared.Preparation = &v1alpha1.Preparation{}
	filtered, job := anyCall, v1alpha1.Hook{Name: anyCall.Name, Job: &v1alpha1.JobHook{}}
	filtered.When = &v1alpha1.When{}
	for name, c := range map[string]struct {
		status    v1alpha1.TerminationStatus
		hook      v1alpha1.Hook
		stored    bool
		age, want time.Duration
	}{
		"a stop that has just begun":       {status: stopping, hook: anyCall, want: quickStop},
		"a slow stop":                      {status: stopping, hook: anyCall, age: quickStop},
		"a stop that is dated far ahead":   {status: stopping, hook: anyCall, age: -time.Hour},
		"a stop that has its record":       {status: stopping, hook: anyCall, stored: true},
		"a first call":                     {status: first, hook: anyCall, want: quickCall},
		"a first call after a slow stop":   {status: first, hook: anyCall, stored: true, want: quickCall},
		"a call after a preparation":       {status: prepared, hook: anyCall, stored: true},
		"a slow call":                      {status: first, hook: anyCall, age: quickCall},
		"a second attempt":                 {status: calling(2, v1alpha1.ResultRunning), hook: anyCall},
		"the hook after the call":          {status: calling(1, v1alpha1.ResultSucceeded), hook: anyCall},
		"a call after a missed step":       {status: calling(1, v1alpha1.ResultRunning, v1alpha1.Action{Result: v1alpha1.ResultMissed}), hook: anyCall},
		"a call that depends on a reason":  {status: first, hook: filtered},
		"a Job, which must not start anew": {status: first, hook: job},
	} {
		var want time.Time
		if c.want > 0 {
			want = began.Add(c.want)
		}
		if got := postponeUntil(&v1alpha1.Termination{Status: c.status}, c.stored, []v1alpha1.Hook{c.hook}, began.Add(c.age)); !got.Equal(want) {
			t.Errorf("%s: postponed until %s, want %s", name, got, want)
		}
	}
}
