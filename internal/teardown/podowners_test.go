package teardown

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/teardown/decide"
)

func TestAPodThatLeftUnstoppedIsStillWaitedFor(t *testing.T) {
	w := &podWatch{target: "db", known: map[types.UID]*watchedPod{}}
	for name, phase := range map[string]corev1.PodPhase{"forced": corev1.PodRunning, "stopped": corev1.PodSucceeded} {
		w.note(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{UID: "db"}}},
			Spec:       corev1.PodSpec{NodeName: name}, Status: corev1.PodStatus{Phase: phase},
		}, true, false)
	}
	w.note(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}, Spec: corev1.PodSpec{NodeName: "elsewhere"}}, false, false)
	seen, err := w.snapshot(t.Context())
	if slices.Sort(seen.Nodes); err != nil || len(seen.Pods) != 0 || len(seen.Forced) != 1 || seen.Forced[0].Name != "forced" || !slices.Equal(seen.Nodes, []string{"forced", "stopped"}) {
		t.Errorf("got %+v, %v", seen, err)
	}
}

func replicaSet(name string, created time.Duration, controller *metav1.OwnerReference) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: *after(created)}}
	if controller != nil {
		set.OwnerReferences = []metav1.OwnerReference{*controller}
	}
	return set
}

func controlledBy(kind, name string) *metav1.OwnerReference {
	return &metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}
}

func TestPodsAreFoundThroughAReplicaSetThatIsGoneOrAdoptedLater(t *testing.T) {
	late := replicaSet("web-late", 0, nil)
	cluster := fake.NewClientBuilder().WithObjects(late).Build()
	w := &podWatch{live: cluster, target: "web", name: "web", dependents: "ReplicaSet", known: map[types.UID]*watchedPod{}}
	for _, set := range []string{"web-gone", "web-late", "web-admin-gone"} {
		w.note(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: set, UID: types.UID("pod-" + set), OwnerReferences: []metav1.OwnerReference{*controlledBy("ReplicaSet", set)}}}, false, false)
	}
	expect := func(want ...string) {
		t.Helper()
		named := func(p decide.Pod, name string) bool { return p.Name == name }
		if seen, err := w.snapshot(t.Context()); err != nil || !slices.EqualFunc(seen.Pods, want, named) {
			t.Errorf("got %+v, %v", seen.Pods, err)
		}
	}
	expect("web-gone")
	late.OwnerReferences = []metav1.OwnerReference{*controlledBy("Deployment", "web")}
	if err := cluster.Update(t.Context(), late); err != nil {
		t.Fatal(err)
	}
	expect("web-gone", "web-late")
}

func TestAPodThatTheControlPlaneFailedHasNotStopped(t *testing.T) {
	trimmed, _ := trimPod(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: "db"}}},
		Spec:       corev1.PodSpec{NodeName: "dead"},
		Status:     corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "DeletionByPodGC"}}},
	})
	w := &podWatch{target: "db", known: map[types.UID]*watchedPod{}}
	w.note(trimmed.(*corev1.Pod), false, false)
	if seen, err := w.snapshot(t.Context()); err != nil || len(seen.Pods) != 1 || !seen.Pods[0].MayRun() {
		t.Errorf("got %+v, %v", seen, err)
	}
}

func TestAnOwnerWhoseVersionIsNotServedIsNotGone(t *testing.T) {
	for answer, want := range map[error]reason.State{errNotServed: reason.Unreadable, errGone: reason.Gone} {
		_, state, err := readOwner(t.Context(), answering(answer), "shop", metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Database", Name: "db"})
		if state != want || err != nil {
			t.Errorf("for the answer %q got state %d, %v", answer, state, err)
		}
	}
}
