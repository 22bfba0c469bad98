package podcontroller

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/resolver"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
)

// twoStepHooks stores an attempt, and takes its result at the next pass, as the real engine does.
type twoStepHooks struct{ started int }

func (h *twoStepHooks) Advance(ctx context.Context, run hook.Run) (hook.Progress, error) {
	status := &run.Record.Status
	if len(status.Actions) > 0 {
		status.Actions[0].Result = v1alpha1.ResultSucceeded
		return hook.Progress{Done: true}, nil
	}
	now := &metav1.MicroTime{Time: time.Now()}
	status.Actions = []v1alpha1.Action{{Name: run.Hooks[0].Name, Stage: run.Stage, Result: v1alpha1.ResultRunning, Attempts: 1, StartedAt: now, Deadline: now}}
	progress := hook.Progress{Waiting: "the hook"}
	if err := run.Save(ctx, progress); err != nil {
		return hook.Progress{}, err
	}
	h.started++
	return progress, nil
}

func (*twoStepHooks) AwaitStopped(context.Context, *v1alpha1.Termination) (hook.Progress, error) {
	return hook.Progress{Done: true}, nil
}

func (*twoStepHooks) Sweep(context.Context, *v1alpha1.Termination) error { return nil }

type noEvents struct{}

func (noEvents) Announce(_, _ *v1alpha1.Termination) {}

// fixture is a cluster with one pod that has finished by itself and is owed cleanup.
type fixture struct {
	t       *testing.T
	cluster client.Client
	pod     *corev1.Pod
	hooks   twoStepHooks
	// writes counts them, and the one numbered failAt fails.
	writes, failAt int
}

func newFixture(t *testing.T, failAt int) *fixture {
	t.Helper()
	r := &fixture{t: t, failAt: failAt, pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "uid", Labels: map[string]string{v1alpha1.LabelPolicy: "p"}, Finalizers: []string{"other.example/f", v1alpha1.FinalizerCleanup}},
		Status:     corev1.PodStatus{Phase: corev1.PodSucceeded},
	}}
	scheme := runtime.NewScheme()
	r.check(errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	write := func(do func() error) error {
		if r.writes++; r.writes == r.failAt {
			return errors.New("the API server is down")
		}
		return do()
	}
	r.cluster = fake.NewClientBuilder().WithScheme(scheme).
		WithIndex(&v1alpha1.Termination{}, indexOpenPodUID, openPodUID).
		WithObjects(r.pod, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, &v1alpha1.TerminationPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "p"},
			Spec:       v1alpha1.TerminationPolicySpec{Cleanup: []v1alpha1.Hook{{Name: "wipe"}}},
		}).
		WithInterceptorFuncs(interceptor.Funcs{
			Create: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
				return write(func() error { return c.Create(ctx, o, options...) })
			},
			Update: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.UpdateOption) error {
				return write(func() error { return c.Update(ctx, o, options...) })
			},
			Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, options ...client.PatchOption) error {
				return write(func() error { return c.Patch(ctx, o, patch, options...) })
			},
		}).Build()
	return r
}

func (r *fixture) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// newController returns one that remembers nothing, as after a crash.
func (r *fixture) newController(clk clock.PassiveClock) *Reconciler {
	return &Reconciler{
		Client: r.cluster, Live: r.cluster, Pods: tracker.New("system", clk), Hooks: &r.hooks, Clock: clk,
		Records: store.New(r.cluster, r.cluster, "system", noEvents{}, clk),
		Resolver: resolver.Resolver{
			Clock: clk, Evidence: evidence.Gatherer{Clock: clk, Live: r.cluster, Cached: r.cluster},
			Revisions: revision.Store{Client: r.cluster, SystemNamespace: "system"},
			Stamps:    stampstore.Store{Writer: r.cluster, Cached: r.cluster, Live: r.cluster, SystemNamespace: "system"},
		},
	}
}

// pass runs a new controller once, and returns the record, if there is one.
func (r *fixture) pass() *v1alpha1.Termination {
	r.t.Helper()
	return r.passOf(r.newController(clock.RealClock{}))
}

func (r *fixture) passOf(controller *Reconciler) *v1alpha1.Termination {
	r.t.Helper()
	ctx, ref := r.t.Context(), podrecord.RefOf(r.pod)
	controller.Pods.Observe(r.pod.DeepCopy(), time.Time{})
	if _, err := controller.Reconcile(ctx, ref); err != nil && r.writes != r.failAt {
		r.t.Fatal(err)
	}
	r.check(r.cluster.Get(ctx, client.ObjectKeyFromObject(r.pod), r.pod))
	rec, err := kubeclient.Find[v1alpha1.Termination](ctx, r.cluster, ref.Namespace, podrecord.Blank(ref, "").Name)
	r.check(err)
	return rec
}

func TestEachWriteMayFail(t *testing.T) {
	const writes = 4 // The record with its attempt, its result, the finalizer and the mark.
	for failAt := range writes + 1 {
		r := newFixture(t, failAt)
		var rec *v1alpha1.Termination
		for range 4 {
			if rec = r.pass(); !finalizer.Has(r.pod, v1alpha1.FinalizerCleanup) && (rec == nil || !rec.Status.Phase.Finished()) {
				t.Fatalf("write %d failing: the finalizer was removed before the record was finished", failAt)
			}
		}
		if rec.Status.Phase != v1alpha1.PhaseSucceeded || r.hooks.started != 1 || len(r.pod.Finalizers) != 1 || r.writes != writes+min(failAt, 1) {
			t.Errorf("write %d failing: %s after %d starts and %d writes, with the finalizers %v", failAt, rec.Status.Phase, r.hooks.started, r.writes, r.pod.Finalizers)
		}
		r.check(r.cluster.Delete(t.Context(), rec))
		if r.pass() != nil {
			t.Errorf("write %d failing: the pod was recorded again once its record had expired", failAt)
		}
	}
}

func TestCleanupWithoutTheFinalizerRunsOnlyIfNobodyReleasedThePod(t *testing.T) {
	for name, c := range map[string]struct {
		labels, annotations map[string]string
		deleted, runs       bool
	}{
		"created in an outage, and finished": {runs: true},
		"created in an outage, and deleted":  {deleted: true, runs: true},
		"its finalizer was removed by hand":  {labels: map[string]string{v1alpha1.LabelHeld: "true"}},
		"the plugin released it":             {annotations: map[string]string{v1alpha1.AnnotationReleased: "uid"}},
		"it was given one at its creation":   {annotations: map[string]string{v1alpha1.AnnotationOwners: "[]"}},
	} {
		r := newFixture(t, 0)
		maps.Copy(r.pod.Labels, c.labels)
		r.pod.Annotations, r.pod.Finalizers = c.annotations, r.pod.Finalizers[:1]
		if r.check(r.cluster.Update(t.Context(), r.pod)); c.deleted {
			r.check(r.cluster.Delete(t.Context(), r.pod))
			r.check(r.cluster.Get(t.Context(), client.ObjectKeyFromObject(r.pod), r.pod))
		}
		r.pass()
		r.pass()
		if rec := r.pass(); (r.hooks.started == 1) != c.runs || (rec.Status.Actions[0].Result == v1alpha1.ResultSkipped) == c.runs {
			t.Errorf("%s: there were %d starts, and the actions %+v", name, r.hooks.started, rec.Status.Actions)
		}
	}
}
