package inject

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"
)

func TestResourcesOfOurContainers(t *testing.T) {
	const (
		burstable  = "{requests: {cpu: 100m, memory: 256Mi}, limits: {cpu: 1, memory: 1Gi}}"
		guaranteed = "{requests: {cpu: 800m, memory: 64Mi}, limits: {cpu: 800m, memory: 64Mi}}"
		asksMore   = "{requests: {cpu: 500m}, limits: {cpu: 2}}"
	)
	for name, c := range map[string]struct{ app, podLevel, limits, asked, deferred, installer, refusal string }{
		"a BestEffort pod stays so": {asked: asksMore},
		"a request stays negligible": {app: "{requests: {cpu: 100m}}",
			deferred: "{requests: {cpu: 5m}}", installer: "{requests: {cpu: 1m}}"},
		"limits are set where a quota could need them": {app: burstable,
			deferred:  "{requests: {cpu: 5m, memory: 16Mi}, limits: {cpu: 100m, memory: 128Mi}}",
			installer: "{requests: {cpu: 1m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}"},
		"an author gets more, and no tight limit that they did not write": {app: burstable, asked: asksMore,
			deferred: "{requests: {cpu: 500m, memory: 16Mi}, limits: {cpu: 2, memory: 1Gi}}"},
		"a limit alone is no request": {app: "{requests: {memory: 1Gi}}", asked: "{limits: {cpu: 2}}",
			deferred: "{requests: {cpu: 5m, memory: 16Mi}, limits: {cpu: 2}}"},
		"a Guaranteed pod stays so": {app: guaranteed, asked: asksMore,
			deferred:  "{requests: {cpu: 2, memory: 64Mi}, limits: {cpu: 2, memory: 64Mi}}",
			installer: "{requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 50m, memory: 32Mi}}"},
		"a LimitRange's minimum and ratio": {app: burstable, limits: "[{type: Container, min: {cpu: 10m}, maxLimitRequestRatio: {memory: 4}}]",
			deferred:  "{requests: {cpu: 10m, memory: 32Mi}, limits: {cpu: 100m, memory: 128Mi}}",
			installer: "{requests: {cpu: 10m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}"},
		"a LimitRange's ratio for the pod": {app: "{requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 200m, memory: 64Mi}}",
			limits:   "[{type: Pod, maxLimitRequestRatio: {cpu: 5, memory: 2}}]",
			deferred: "{requests: {cpu: 10m, memory: 32Mi}, limits: {cpu: 100m, memory: 64Mi}}"},
		"a LimitRange's maximum for the pod": {app: burstable, limits: "[{type: Pod, max: {cpu: 1}}]", refusal: "would exceed"},
		"pod-level resources cover it":       {app: "{requests: {cpu: 1}}", podLevel: "{requests: {cpu: 1}}", installer: "{}"},
		"it gets what they have left": {app: "{requests: {cpu: 900m}}", podLevel: "{requests: {cpu: 1}, limits: {cpu: 1}}", asked: asksMore,
			deferred: "{requests: {cpu: 100m}, limits: {cpu: 1}}"},
		"they have less left than a LimitRange demands": {app: "{requests: {cpu: 1}}", podLevel: "{requests: {cpu: 1}}",
			limits: "[{type: Container, min: {cpu: 10m}}]", refusal: "no room"},
	} {
		resources := func(text string) *corev1.ResourceRequirements {
			return parse[corev1.ResourceRequirements]([]byte(text))
		}
		spec := &corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Resources: *resources(c.app)}}, Resources: resources(c.podLevel)}
		s := newSizer(spec, []corev1.LimitRange{{Spec: corev1.LimitRangeSpec{Limits: *parse[[]corev1.LimitRangeItem]([]byte(c.limits))}}})
		deferred := corev1.Container{RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Resources: *resources(c.asked)}
		switch err := s.addDeferred(&deferred); {
		case (err != nil) != (c.refusal != ""), err != nil && !strings.Contains(err.Error(), c.refusal):
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		case err == nil && !equality.Semantic.DeepEqual(deferred.Resources, *resources(c.deferred)):
			t.Errorf("%s: the deferred container has %s", name, must(yaml.Marshal(deferred.Resources)))
		}
		if got := s.installer(); c.installer != "" && !equality.Semantic.DeepEqual(got, *resources(c.installer)) {
			t.Errorf("%s: the installer has %s", name, must(yaml.Marshal(got)))
		}
	}
}
