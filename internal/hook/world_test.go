package hook

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

const (
	testNamespace = "shop"
	anyTemplate   = "podTemplate: {spec: {containers: [{name: c, image: i}]}}"
)

// world is a cluster in which nothing happens by itself, and a controller that drives one record.
type world struct {
	t      *testing.T
	client client.Client
	clock  *clocktesting.FakePassiveClock
	runner *Runner
	run    Run
	woken  chan struct{}

	// created lists every Job that was ever created.
	created []string
	writes  int
	// failWrite makes the write of this number fail as a crash would, counted from 1.
	failWrite int
	refuseJob error
}

var errCrash = errors.New("crash")

func newWorld(t *testing.T, hooks string, objects ...client.Object) *world {
	t.Helper()
	w := &world{t: t, clock: clocktesting.NewFakePassiveClock(time.Now()), woken: make(chan struct{}, 1)}
	scheme := runtime.NewScheme()
	w.must(errors.Join(corev1.AddToScheme(scheme), batchv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	objects = append(objects, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: testNamespace}})
	w.client = fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...).
		WithIndex(&corev1.Event{}, "involvedObject.uid", func(o client.Object) []string {
			return []string{string(o.(*corev1.Event).InvolvedObject.UID)}
		}).
		WithInterceptorFuncs(interceptor.Funcs{Create: w.create, Update: w.update, Delete: w.delete}).Build()
	w.must(yaml.UnmarshalStrict([]byte(hooks), &w.run.Hooks))
	w.run.Stage, w.run.Namespace = v1alpha1.StageAfter, testNamespace
	w.run.Notice = notice.Notice{Reason: notice.ReasonDeletion, Intention: notice.IntentionNoRestart, ID: "id", Namespace: testNamespace, Name: "db"}
	w.run.Wake = func() {
		select {
		case w.woken <- struct{}{}:
		default:
		}
	}
	w.restart()
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) write(do func() error) error {
	if w.writes++; w.writes == w.failWrite {
		return errCrash
	}
	return do()
}

func (w *world) create(ctx context.Context, c client.WithWatch, object client.Object, options ...client.CreateOption) error {
	_, isJob := object.(*batchv1.Job)
	if isJob && w.refuseJob != nil {
		return w.refuseJob
	}
	return w.write(func() error {
		object.SetUID(types.UID(object.GetName()))
		object.SetCreationTimestamp(metav1.NewTime(w.clock.Now()))
		err := c.Create(ctx, object, options...)
		if isJob && err == nil {
			w.created = append(w.created, object.GetName())
		}
		return err
	})
}

func (w *world) update(ctx context.Context, c client.WithWatch, object client.Object, options ...client.UpdateOption) error {
	return w.write(func() error { return c.Update(ctx, object, options...) })
}

func (w *world) delete(ctx context.Context, c client.WithWatch, object client.Object, options ...client.DeleteOption) error {
	return w.write(func() error { return c.Delete(ctx, object, options...) })
}

// restart loses all that the controller had in memory.
func (w *world) restart() {
	logs := func(context.Context, *corev1.Pod, string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("its log\n")), nil
	}
	w.runner = newRunner(w.client, w.client, logs, w.clock, Options{})
}

func (w *world) pass(d time.Duration) { w.clock.SetTime(w.clock.Now().Add(d)) }

// stored returns the record, which is blank until it has been saved.
func (w *world) stored() *v1alpha1.Termination {
	rec := record.New(v1alpha1.TerminationSpec{
		Subject:   v1alpha1.Subject{Kind: "DaemonSet", Namespace: testNamespace, Name: "db", UID: "id"},
		PolicyRef: v1alpha1.PolicyReference{Kind: v1alpha1.KindTeardownPolicy, Namespace: testNamespace, Name: "p", UID: "p"},
	})
	w.must(client.IgnoreNotFound(w.client.Get(w.t.Context(), client.ObjectKeyFromObject(rec), rec)))
	return rec
}

func (w *world) tryReconcile(rec *v1alpha1.Termination) (Progress, error) {
	ctx, run := w.t.Context(), w.run
	saved, _ := yaml.Marshal(rec)
	run.Record = rec
	run.Save = func(ctx context.Context, _ Progress) (err error) {
		if now, _ := yaml.Marshal(rec); rec.ResourceVersion == "" {
			err = w.client.Create(ctx, rec)
		} else if string(now) != string(saved) {
			err = w.client.Update(ctx, rec)
		}
		saved, _ = yaml.Marshal(rec)
		return err
	}
	progress, err := w.runner.Advance(ctx, run)
	if err == nil {
		err = run.Save(ctx, progress)
	}
	if err == nil {
		err = w.runner.Sweep(ctx, rec)
	}
	return progress, err
}

func (w *world) reconcile() Progress {
	w.t.Helper()
	progress, err := w.tryReconcile(w.stored())
	w.must(err)
	return progress
}

func (w *world) jobs() []batchv1.Job {
	var jobs batchv1.JobList
	w.must(w.client.List(w.t.Context(), &jobs))
	return jobs.Items
}

// exit ends the pod of every Job that has not ended.
func (w *world) exit(code int32) {
	defer func(writes, failWrite int) { w.writes, w.failWrite = writes, failWrite }(w.writes, w.failWrite)
	w.failWrite = 0
	for _, job := range w.jobs() {
		if stateOf(&job) >= succeeded {
			continue
		}
		phase := corev1.PodSucceeded
		if job.Status.Succeeded = 1; code != 0 {
			job.Status.Succeeded, job.Status.Failed, phase = 0, 1, corev1.PodFailed
		}
		w.must(w.client.Status().Update(w.t.Context(), &job))
		w.addPod(&job, phase, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}})
	}
}

func (w *world) addPod(job *batchv1.Job, phase corev1.PodPhase, state corev1.ContainerState) {
	w.must(w.client.Create(w.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: job.Namespace, Name: job.Name + "-pod", Labels: map[string]string{batchv1.ControllerUidLabel: string(job.UID)}},
		Status:     corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: "c", State: state}}},
	}))
}

// expect checks the record's first action.
func (w *world) expect(result v1alpha1.Result, attempts int32, message string) v1alpha1.Action {
	w.t.Helper()
	a := w.stored().Status.Actions[0]
	if a.Result != result || a.Attempts != attempts || !strings.Contains(a.Message, message) {
		w.t.Fatalf("the action is %s after %d attempts (%s); want %s after %d (%s)", a.Result, a.Attempts, a.Message, result, attempts, message)
	}
	return a
}

func node(name string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Taints: taints}}
}
