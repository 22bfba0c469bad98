package teardown

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestAPodThatLeftUnstoppedIsStillWaitedFor(t *testing.T) {
	w := &podWatch{target: "db", known: map[types.UID]*watchedPod{}}
	for name, phase := range map[string]corev1.PodPhase{"forced": corev1.PodRunning, "stopped": corev1.PodSucceeded} {
		w.note(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{UID: "db"}}},
			Spec:       corev1.PodSpec{NodeName: name}, Status: corev1.PodStatus{Phase: phase},
		}, true)
	}
	w.note(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}, Spec: corev1.PodSpec{NodeName: "elsewhere"}}, false)
	seen, err := w.look(t.Context())
	if slices.Sort(seen.nodes); err != nil || len(seen.pods) != 1 || seen.pods[0].name != "forced" || !slices.Equal(seen.nodes, []string{"forced", "stopped"}) {
		t.Errorf("got %+v, %v", seen, err)
	}
}
