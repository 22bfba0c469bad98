package podcontroller

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// loggedHooks notes each stage that is advanced, and each sweep, which is what ends a call that was given up.
type loggedHooks struct {
	twoStepHooks
	log []string
}

func (h *loggedHooks) Advance(_ context.Context, run hook.Run) (hook.Progress, error) {
	h.log = append(h.log, string(run.Stage))
	return hook.Progress{Waiting: "the hook"}, nil
}

func (h *loggedHooks) Sweep(context.Context, *v1alpha1.Termination) error {
	h.log = append(h.log, "sweep")
	return nil
}

func TestACallIsEndedBeforeItsUndoBegins(t *testing.T) {
	r, ctx, past := newFixture(t, 0), t.Context(), time.Now().Add(-time.Minute)
	policy, call := &v1alpha1.TerminationPolicy{}, &v1alpha1.HTTPHook{}
	r.check(r.cluster.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "p"}, policy))
	policy.Spec.Prepare = []v1alpha1.PrepareHook{{Name: "drain", HTTP: call, Undo: &v1alpha1.Undo{HTTP: call}}}
	r.check(r.cluster.Update(ctx, policy))
	r.check(r.cluster.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}))
	r.pod.Spec.NodeName = "n1"
	r.check(r.cluster.Update(ctx, r.pod))
	r.pod.Status.Phase = corev1.PodRunning
	r.check(r.cluster.Status().Update(ctx, r.pod))

	rec := podrecord.Blank(podrecord.RefOf(r.pod), "")
	uncordoned := v1alpha1.Preparation{Eviction: true, Cordoned: true, TurnAt: record.Instant(past), UncordonedAt: record.Instant(past)}
	podrecord.BeginPreparation(rec, podrecord.Beginning{Pod: r.pod, Policy: policy, Verdict: reason.Verdict{Reason: notice.ReasonEviction}, Now: past}, uncordoned, "drain")
	rec.Status.Actions = []v1alpha1.Action{{Name: "drain", Stage: v1alpha1.StagePrepare, Result: v1alpha1.ResultRunning, Attempts: 1}}
	r.check(r.cluster.Create(ctx, rec))

	hooks, controller := &loggedHooks{}, r.newController(clock.RealClock{})
	controller.Hooks = hooks
	if r.passOf(controller); slices.Index(hooks.log, string(v1alpha1.StageUndo)) < 1 {
		t.Errorf("the engine was asked for %q", hooks.log)
	}
}
