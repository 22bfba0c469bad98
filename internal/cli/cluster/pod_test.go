package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestAPodThatHasGoneIsNotWaitedFor(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0", UID: "first"}}
	successor, ending := pod.DeepCopy(), pod.DeepCopy()
	successor.UID = "second"
	ending.DeletionTimestamp, ending.Finalizers = new(metav1.Now()), []string{"example.com/other"}
	for name, objects := range map[string][]client.Object{"gone": nil, "replaced": {successor}, "ending": {ending}} {
		c := &Cluster{WithWatch: fake.NewClientBuilder().WithObjects(objects...).Build()}
		if _, err := c.WatchExit(t.Context(), pod); err == nil || !strings.Contains(err.Error(), "in the meantime") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
