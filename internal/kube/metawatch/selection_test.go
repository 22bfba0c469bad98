package metawatch

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

func TestAStoredEmptySelectorSelectsNothing(t *testing.T) {
	service := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Service"))
	service.Namespace, service.Labels = "shop", map[string]string{"app": "web"}
	for selector, want := range map[*metav1.LabelSelector]bool{
		{}:                                 false,
		{MatchLabels: map[string]string{}}: false,
		{MatchLabels: service.Labels}:      true,
		{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpExists}}}: true,
	} {
		for _, s := range []Selection{
			Targeted("shop", v1alpha1.Target{APIVersion: "v1", Kind: "Service", Selector: selector}),
			Kept("shop", v1alpha1.Keep{APIVersion: "v1", Kind: "Service", Selector: selector}),
		} {
			if s.Matches(service) != want || s.Empty() == want {
				t.Errorf("%v: it matches: %t, and is empty: %t", selector, s.Matches(service), s.Empty())
			}
		}
	}
}
