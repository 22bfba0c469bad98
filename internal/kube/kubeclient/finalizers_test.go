package kubeclient

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
)

func TestRemoveTakesTheForegroundFinalizerOnlyWhereWeAskedForIt(t *testing.T) {
	const other, foreground = "other.example/f", metav1.FinalizerDeleteDependents
	for annotation, want := range map[string][]string{"uid": {other}, "": {other, foreground}, "a predecessor's uid": {other, foreground}} {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{
			Name: "cni", UID: "uid", Annotations: map[string]string{v1alpha1.AnnotationCascaded: annotation},
			Finalizers: []string{other, v1alpha1.FinalizerTeardown, foreground},
		}}
		cluster := fake.NewClientBuilder().WithObjects(set).Build()
		outdated := set.DeepCopy()
		if err := RemoveFinalizers(t.Context(), cluster, set, finalizer.All()...); err != nil {
			t.Fatal(err)
		}
		if err := AddFinalizer(t.Context(), cluster, outdated, v1alpha1.FinalizerKeep); !kube.IsStale(err) {
			t.Errorf("a write from an outdated read gave %v", err)
		}
		if err := cluster.Get(t.Context(), client.ObjectKeyFromObject(set), set); err != nil || !slices.Equal(set.Finalizers, want) {
			t.Errorf("annotated %q: %v are left, want %v: %v", annotation, set.Finalizers, want, err)
		}
	}
}
