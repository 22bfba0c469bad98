package release

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
)

func newWorld(t *testing.T, objects ...client.Object) *world {
	scheme := runtime.NewScheme()
	w := &world{FakeClock: clocktesting.NewFakeClock(time.Now()), t: t, subject: objects[0]}
	w.must(errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}
	w.start, w.cluster = w.Now(), fake.NewClientBuilder().WithScheme(scheme).WithObjects(append(objects, node)...).Build()
	return w
}

func ownedPod(name string, uid types.UID, ownerKind string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: uid, Finalizers: []string{lingers}, Labels: map[string]string{v1alpha1.LabelPolicy: "p"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: "db", UID: types.UID(ownerKind), Controller: new(true)}},
	}}
}

func detachedPod(eviction bool) *corev1.Pod {
	pod := ownedPod("db", "uid", "Deployment")
	pod.Annotations = map[string]string{v1alpha1.AnnotationDetached: fmt.Sprintf(
		`{"uid": "uid", "hash": "h", "eviction": %t, "replicaSet": {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "db-h", "uid": "set", "controller": true}}`, eviction)}
	return pod
}

func preparingRecord() *v1alpha1.Termination {
	rec := &v1alpha1.Termination{ObjectMeta: hookMeta("shop"), Status: v1alpha1.TerminationStatus{
		Phase: v1alpha1.PhasePreparing, Preparation: &v1alpha1.Preparation{StartedAt: metav1.NowMicro()},
		Actions: []v1alpha1.Action{{Name: "leave", Stage: v1alpha1.StagePrepare, Result: v1alpha1.ResultRunning, Attempts: 1}},
	}}
	rec.Spec.Subject = v1alpha1.Subject{Namespace: "shop", Name: "db", UID: "uid"}
	return rec
}

func (w *world) record() *v1alpha1.Termination {
	rec := preparingRecord()
	w.must(w.cluster.Get(w.t.Context(), client.ObjectKeyFromObject(rec), rec))
	return rec
}

func controllerSeesRelease(w *world) {
	rec := w.record()
	rec.Status.Preparation.GivenUp = "the pod was released"
	w.must(w.cluster.Update(w.t.Context(), rec))
}

func isDeleted(w *world) { w.must(w.cluster.Delete(w.t.Context(), w.reread())) }

func TestReleaseOfAPodThatPrepares(t *testing.T) {
	const s = time.Second
	type events = map[time.Duration]func(*world)
	member := func() *corev1.Pod { return ownedPod("db", "uid", "StatefulSet") }
	hookStarts := hookStartsIn("shop")
	for name, tc := range map[string]struct {
		pod         *corev1.Pod
		uninstalled bool
		events      events
		took        time.Duration
		want        string
	}{
		"a member is left to its owner":       {pod: member(), took: controllerLag, want: "StatefulSet, marked"},
		"its hook is killed":                  {pod: member(), events: events{0: hookStarts, 5 * s: hookExits}, took: 5 * s, want: "StatefulSet, marked"},
		"its owner is quicker than the kill":  {pod: member(), events: events{0: hookStarts, s: isDeleted, 5 * s: hookExits}, took: 5 * s, want: "StatefulSet, marked, deleted"},
		"a detached surplus is deleted":       {pod: detachedPod(false), events: events{0: hookStarts, 5 * s: hookExits}, took: 5 * s, want: "Deployment, marked, deleted"},
		"a detached eviction is put back":     {pod: detachedPod(true), took: controllerLag, want: "ReplicaSet, first to go, marked"},
		"a running controller evicts it":      {pod: detachedPod(true), events: events{s: controllerSeesRelease, 9 * s: isDeleted}, took: 9 * s, want: "Deployment, marked, deleted"},
		"the controller dies midway":          {pod: detachedPod(true), events: events{s: controllerSeesRelease}, took: 35 * s, want: "ReplicaSet, first to go, marked"},
		"an uninstall leaves no mark":         {pod: member(), uninstalled: true, events: events{0: hookStarts, 5 * s: hookExits}, took: 5 * s, want: "StatefulSet"},
		"an uninstall leaves no pod detached": {pod: detachedPod(true), uninstalled: true, want: "ReplicaSet, first to go"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, tc.pod, preparingRecord())
			w.events = tc.events
			w.Sleep(0)
			objects, preparing, err := AddPreparing(t.Context(), w.cluster, "", []*v1alpha1.Termination{w.record()}, nil)
			w.must(err)
			released, err := Releaser{
				Client: w.cluster, Clock: w, Timeout: time.Minute, ControllerGone: tc.uninstalled, Preparing: preparing,
				Waiting: func(*metav1.PartialObjectMetadata, string) {},
			}.Release(t.Context(), objects)
			if took := w.Since(w.start); err != nil || len(released) != 1 || took != tc.took {
				t.Errorf("released %d after %s with %v, want 1 after %s", len(released), took, err, tc.took)
			}
			after := &corev1.Pod{}
			w.must(w.cluster.Get(t.Context(), client.ObjectKeyFromObject(tc.pod), after))
			got := metav1.GetControllerOf(after).Kind
			if after.Annotations[corev1.PodDeletionCost] != "" {
				got += ", first to go"
			}
			if finalizer.Released(after) {
				got += ", marked"
			}
			if after.DeletionTimestamp != nil {
				got += ", deleted"
			} else if kube.DetachmentOf(after) != nil {
				got += ", detached"
			}
			if got != tc.want {
				t.Errorf("the pod is left as %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAnUninstallWakesEachOwnerAndLeavesNoMark(t *testing.T) {
	marked := ownedPod("db-1", "marked", "StatefulSet")
	marked.Annotations = map[string]string{v1alpha1.AnnotationReleased: "marked", v1alpha1.AnnotationReleasedAt: "then"}
	w := newWorld(t, ownedPod("db-0", "a", "StatefulSet"), marked, ownedPod("db-2", "b", "StatefulSet"), ownedPod("agent", "c", "DaemonSet"))
	changed := map[string]bool{}
	counting := interceptor.NewClient(w.cluster, interceptor.Funcs{
		Patch: func(ctx context.Context, c client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			changed[object.GetName()] = true
			return c.Patch(ctx, object, patch, options...)
		},
	})
	w.must(Releaser{Client: counting, Clock: w}.WakeOwners(t.Context(), ""))
	if !changed["db-0"] || !changed["agent"] || changed["db-2"] {
		t.Errorf("changed %v, want one pod of each owner and the marked one", changed)
	}
	w.must(eachPod(t.Context(), w.cluster, "", func(pod *corev1.Pod) {
		if len(pod.Annotations) > 0 {
			t.Errorf("%s is left with %v", pod.Name, pod.Annotations)
		}
	}))
}

func TestAnUninstallClosesAPreparation(t *testing.T) {
	w := newWorld(t, preparingRecord())
	w.must(Releaser{Client: w.cluster, Clock: w}.CloseRecords(t.Context(), []*v1alpha1.Termination{w.record()}))
	status := w.record().Status
	if status.Phase != v1alpha1.PhaseFailed || status.Preparation.EndedAt == nil || status.StopConfirmed != nil || status.Actions[0].Result != v1alpha1.ResultCancelled {
		t.Errorf("got %+v, want it failed, with its hook cancelled and no word of a stop", status)
	}
}
