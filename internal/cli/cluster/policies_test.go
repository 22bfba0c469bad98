package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

func TestAnEmptySelectorSelectsNothing(t *testing.T) {
	scheme, err := Scheme()
	if err != nil {
		t.Fatal(err)
	}
	service := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Service"))
	service.Namespace, service.Name, service.Labels = "shop", "web", map[string]string{"app": "web"}
	for want, selector := range []*metav1.LabelSelector{0: {}, 1: {MatchLabels: service.Labels}} {
		policy := &v1alpha1.TeardownPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "t"}}
		policy.Spec.Target = v1alpha1.Target{APIVersion: "v1", Kind: "Service", Selector: selector}
		policy.Spec.Keep = []v1alpha1.Keep{{APIVersion: "v1", Kind: "Service", Selector: selector}}
		c := &Cluster{WithWatch: fake.NewClientBuilder().WithScheme(scheme).WithObjects(policy).Build()}
		if got, err := c.TeardownsOf(t.Context(), service); err != nil || len(got) != want {
			t.Errorf("%v: got %d teardowns and %v, want %d", selector, len(got), err, want)
		}
		if got, err := c.KeepEntriesOf(t.Context(), service); err != nil || len(got) != want {
			t.Errorf("%v: got %d entries of keep and %v, want %d", selector, len(got), err, want)
		}
	}
}
