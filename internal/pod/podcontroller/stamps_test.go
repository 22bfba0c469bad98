package podcontroller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/wire/timing"
)

func TestAStampExpiresOnlyOnceNothingCanNeedIt(t *testing.T) {
	const old = timing.StampLifetime + 2*time.Second
	for name, c := range map[string]struct {
		age                     time.Duration
		denied, recorded, stays bool
	}{
		"its delete may yet be admitted": {age: timing.AdmissionTimeout, denied: true, stays: true},
		"its delete was denied":          {age: old, denied: true},
		"its pod has a record":           {age: old, recorded: true},
		"an outage has left none":        {age: 24 * time.Hour, stays: true},
	} {
		r := newFixture(t, 0)
		r.deleteOwedACall("admin")
		controller := r.newController(clocktesting.NewFakePassiveClock(time.Now().Add(c.age)))
		if c.recorded {
			r.passOf(controller)
		}
		if c.denied {
			r.pod.DeletionTimestamp = nil
		}
		controller.Pods.Observe(r.pod, time.Time{})
		r.check(controller.expireStamps(t.Context()))
		if stamp, err := kubeclient.Find[corev1.ConfigMap](t.Context(), r.cluster, "system", stampstore.Name(r.pod.UID)); err != nil || (stamp != nil) != c.stays {
			t.Errorf("%s: the stamp is %+v: %v", name, stamp, err)
		}
	}
}
