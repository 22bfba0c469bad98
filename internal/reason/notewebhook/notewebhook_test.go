package notewebhook

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestCascadeOf(t *testing.T) {
	foreground := metav1.DeletePropagationForeground
	object := func(apiVersion, kind string, finalizers ...string) *metav1.PartialObjectMetadata {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: metav1.ObjectMeta{Finalizers: finalizers}}
	}
	for name, c := range map[string]struct {
		object *metav1.PartialObjectMetadata
		asked  *metav1.DeletionPropagation
		want   metav1.DeletionPropagation
	}{
		"the usual default":     {object("apps/v1", "DaemonSet"), nil, metav1.DeletePropagationBackground},
		"a Job's default":       {object("batch/v1", "Job"), nil, metav1.DeletePropagationOrphan},
		"a finalizer":           {object("apps/v1", "DaemonSet", "orphan"), nil, metav1.DeletePropagationOrphan},
		"the request beats all": {object("batch/v1", "Job", "orphan"), &foreground, foreground},
	} {
		if got := cascadeOf(c.object, &metav1.DeleteOptions{PropagationPolicy: c.asked}); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
