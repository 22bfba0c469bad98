package hook

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	jobdriver "postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/policy/needs"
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
	// maxJobs takes effect at the next restart.
	maxJobs int
	// ignoreNeeds is the value of that annotation on the subject.
	ignoreNeeds string

	// created lists every Job that was ever created.
	created []string
	writes  int
	// failWrite makes the write of this number fail as a crash would, counted from 1.
	failWrite int
	refuseJob error
	// bindOnDelete has the scheduler bind a pod while the request to delete it is being served.
	bindOnDelete bool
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
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} }).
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
	how := new(client.DeleteOptions).ApplyOptions(options)
	if pod, ok := object.DeepCopyObject().(*corev1.Pod); ok && w.bindOnDelete && pod.Spec.NodeName == "" {
		if pod.Spec.NodeName = "n"; how.Preconditions == nil || how.Preconditions.ResourceVersion == nil {
			pod.Finalizers = nil // The API server read it without a node, and gives it no grace.
		}
		w.must(c.Update(ctx, pod))
	}
	if job, ok := object.(*batchv1.Job); ok && ptr.Deref(how.PropagationPolicy, "") == metav1.DeletePropagationForeground {
		patch := `{"metadata": {"finalizers": ["` + metav1.FinalizerDeleteDependents + `"]}}`
		w.must(client.IgnoreNotFound(c.Patch(ctx, job.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)))))
	}
	return w.write(func() error { return c.Delete(ctx, object, options...) })
}

// restart loses all that the controller had in memory.
func (w *world) restart() {
	logs := func(context.Context, *corev1.Pod, string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("its log\n")), nil
	}
	w.runner = newRunner(w.client, w.client, logs, Options{MaxJobs: w.maxJobs, Clock: w.clock})
}

func (w *world) pass(d time.Duration) { w.clock.SetTime(w.clock.Now().Add(d)) }

// stored returns the record, which is blank until it has been saved.
func (w *world) stored() *v1alpha1.Termination {
	rec := record.New(v1alpha1.TerminationSpec{
		Subject:   v1alpha1.Subject{Kind: "DaemonSet", Namespace: testNamespace, Name: "db", UID: "id"},
		PolicyRef: v1alpha1.PolicyReference{Kind: v1alpha1.KindTeardownPolicy, Namespace: testNamespace, Name: "p", UID: "p"},
	})
	if rec.Status.Notice.Reason = string(w.run.Notice.Reason); w.run.Pod != nil {
		rec.Spec.NodeName = w.run.Pod.Spec.NodeName
	}
	w.must(client.IgnoreNotFound(w.client.Get(w.t.Context(), client.ObjectKeyFromObject(rec), rec)))
	return rec
}

func (w *world) tryReconcile(rec *v1alpha1.Termination) (Progress, error) {
	ctx, run := w.t.Context(), w.run
	saved, _ := yaml.Marshal(rec)
	run.Record, run.Sequence = rec, append(slices.Clone(w.run.Sequence), needs.OfHooks(run.Stage, run.Hooks)...)
	annotations := map[string]string{v1alpha1.AnnotationRetry: run.Retry, v1alpha1.AnnotationIgnoreNeeds: w.ignoreNeeds}
	Retry(rec, run.Sequence, &metav1.ObjectMeta{Annotations: annotations})
	run.Save = func(ctx context.Context, progress Progress) (err error) {
		if rec.Status.Phase = v1alpha1.PhaseCleaningUp; progress.Held {
			rec.Status.Phase = v1alpha1.PhaseHeld
		}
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
		if jobdriver.StateOf(&job) >= driver.Succeeded {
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
	pod := podOf(job)
	pod.Spec.NodeName = "n"
	pod.Status = corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: "c", State: state}}}
	w.must(w.client.Create(w.t.Context(), pod))
}

// podOf returns a pod that has no node yet. Once deleted, it stays until [world.collect] has it stopped.
func podOf(job *batchv1.Job) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, Name: job.Name + "-pod", Finalizers: []string{"test/kubelet"},
		Labels:          map[string]string{batchv1.ControllerUidLabel: string(job.UID), batchv1.JobNameLabel: job.Name},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))},
	}}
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

// collect finishes the deletes of Jobs and marks their pods as deleted, as the garbage collector would. With stopped, their kubelet removes them too.
func (w *world) collect(stopped bool) {
	for _, job := range w.jobs() {
		if job.Finalizers = nil; job.DeletionTimestamp != nil {
			w.must(w.client.Update(w.t.Context(), &job))
		}
	}
	var pods corev1.PodList
	w.must(w.client.List(w.t.Context(), &pods, client.HasLabels{batchv1.JobNameLabel}))
	for _, pod := range pods.Items {
		if slices.ContainsFunc(w.jobs(), func(job batchv1.Job) bool { return job.Name == pod.Labels[batchv1.JobNameLabel] }) {
			continue
		}
		if stopped {
			pod.Finalizers = nil
		}
		w.must(w.client.Update(w.t.Context(), &pod))
		w.must(client.IgnoreNotFound(w.client.Delete(w.t.Context(), &pod)))
	}
}

// expectResults checks the result of every action.
func (w *world) expectResults(want string) {
	w.t.Helper()
	var got []string
	for _, a := range w.stored().Status.Actions {
		got = append(got, string(a.Result))
	}
	if strings.Join(got, " ") != want {
		w.t.Fatalf("the results are %v, want %s", got, want)
	}
}
