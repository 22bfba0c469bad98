package podcontroller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
)

func TestRecordOfAStopThatNeverCameIsDropped(t *testing.T) {
	for ago, kept := range map[time.Duration]bool{time.Minute: true, 3 * time.Minute: false} {
		r := newFixture(t, 0)
		r.pod.Status = corev1.PodStatus{Phase: corev1.PodRunning}
		r.check(r.cluster.Status().Update(t.Context(), r.pod))
		rec := podrecord.Blank(podrecord.RefOf(r.pod), "app")
		podrecord.Begin(rec, podrecord.Beginning{Pod: r.pod, Now: time.Now().Add(-ago)})
		r.check(r.cluster.Create(t.Context(), rec))
		r.pass()
		left, err := kubeclient.Find[v1alpha1.Termination](t.Context(), r.cluster, rec.Namespace, rec.Name)
		if r.check(err); (left != nil) != kept {
			t.Errorf("%s after the stop was to begin, the record is kept: %t", ago, left != nil)
		}
	}
}
