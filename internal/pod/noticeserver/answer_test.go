package noticeserver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/resolver"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

func evictedPod(t *testing.T) *corev1.Pod {
	t.Helper()
	encoded, err := plan.Plan{Version: plan.Version, Container: "app", Grace: time.Minute, Steps: []plan.Step{{Name: "leave", Exec: &plan.Exec{}}}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "db", UID: "uid", Labels: map[string]string{v1alpha1.LabelPolicy: "p"},
			DeletionTimestamp: new(metav1.Now()),
		},
		Spec: corev1.PodSpec{
			NodeName:   "node",
			Containers: []corev1.Container{{Name: "app", Env: []corev1.EnvVar{{Name: plan.EnvPlan, Value: encoded}}}},
		},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", LastTransitionTime: metav1.Now()},
		}},
	}
}

// slowServer has instant caches, and an API server that takes lag for each read and create.
func slowServer(t *testing.T, lag time.Duration, pod *corev1.Pod, more ...client.Object) *Server {
	t.Helper()
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, v1alpha1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	cached := fake.NewClientBuilder().WithScheme(scheme).WithObjects(append(more,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}},
		&v1alpha1.TerminationPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "p"}},
	)...).Build()
	slowly := func(ctx context.Context, call func() error) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lag):
			return call()
		}
	}
	live := interceptor.NewClient(cached, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
			return slowly(ctx, func() error { return c.Get(ctx, key, object) })
		},
	})
	writer := interceptor.NewClient(cached, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, object client.Object, _ ...client.CreateOption) error {
			return slowly(ctx, func() error { return c.Create(ctx, object) })
		},
	})
	pods := tracker.New("system", clock.RealClock{})
	pods.Observe(pod, time.Time{})
	return &Server{
		Cached: cached, Live: live, Pods: pods, Records: store.New(writer, live, "system", noEvents{}, clock.RealClock{}),
		Clock:    clock.RealClock{},
		Resolver: resolver.Resolver{Clock: clock.RealClock{}, Evidence: evidence.Gatherer{Clock: clock.RealClock{}, Live: live, Cached: cached}},
	}
}

func TestAnEvictedPodIsToldInTimeThoughTheAPIServerIsSlow(t *testing.T) {
	const quick, slow = 10 * time.Millisecond, 3 * time.Second
	for name, tc := range map[string]struct {
		lag, wait, want time.Duration
		recorded        bool
		daemon          bool
		// unstored means that the answer is due before the record holds the reason, so that another writer may contradict it.
		unstored bool
	}{
		"a quick server is read and written":      {lag: quick, wait: timing.NoticeWait, want: 2 * quick},
		"a slower one is waited for":              {lag: time.Second, wait: timing.NoticeWait, want: liveNodeTimeout + time.Second},
		"a slow one is given up on":               {lag: slow, wait: timing.NoticeWait, want: timing.NoticeWait - timing.ReplyMargin, unstored: true},
		"sooner for an agent that is out of time": {lag: slow, wait: 600 * time.Millisecond, want: 350 * time.Millisecond, unstored: true},
		"a recorded reason takes no call":         {lag: slow, wait: timing.NoticeWait, recorded: true},
		"a DaemonSet and its node are read live":  {lag: slow, wait: timing.NoticeWait, daemon: true, want: 2 * slow, unstored: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pod, objects := evictedPod(t), []client.Object{}
				if tc.recorded {
					rec := podrecord.Blank(podrecord.RefOf(pod), "")
					rec.Status.Notice.ID, rec.Status.Notice.Reason = string(pod.UID), string(notice.ReasonEviction)
					objects = append(objects, rec)
				}
				if tc.daemon {
					set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "set", UID: "set"}}
					pod.OwnerReferences = append(pod.OwnerReferences, *metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")))
					objects = append(objects, set)
				}
				server, started := slowServer(t, tc.lag, pod, objects...), time.Now()
				answer, err := server.Answer(t.Context(), podrecord.RefOf(pod), plan.Question{Container: "app", Wait: tc.wait})
				want := notice.ReasonEviction
				if tc.unstored {
					want = notice.ReasonUnknown
				}
				if took := time.Since(started); err != nil || answer.Notice.Reason != want || took != tc.want {
					t.Errorf("got %q and %v after %s, want %s after %s", answer.Notice.Reason, err, took, want, tc.want)
				}
				time.Sleep(storeTimeout) // For the write that goes on.
			})
		})
	}
}

func TestAReasonThatAnotherWriterStoresMeanwhileIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := evictedPod(t)
		server := slowServer(t, 3*time.Second, pod)
		time.AfterFunc(time.Second, func() {
			rec := podrecord.Blank(podrecord.RefOf(pod), "")
			rec.Status.Notice.ID, rec.Status.Notice.Reason = string(pod.UID), string(notice.ReasonPreemption)
			if err := server.Cached.(client.Writer).Create(t.Context(), rec); err != nil {
				t.Error(err)
			}
		})
		answer, err := server.Answer(t.Context(), podrecord.RefOf(pod), plan.Question{Container: "app", Wait: timing.NoticeWait})
		if err != nil || answer.Notice.Reason != notice.ReasonPreemption {
			t.Errorf("got %q and %v", answer.Notice.Reason, err)
		}
		time.Sleep(storeTimeout) // For the write that goes on.
	})
}
