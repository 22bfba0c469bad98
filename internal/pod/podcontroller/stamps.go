package podcontroller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/wire/timing"
)

// stampSweepPeriod is how often the stored stamps that have expired are deleted.
const stampSweepPeriod = 30 * time.Second

// sweepStamps expires stamps until ctx ends. Before the pods are listed, every stamp would look unneeded.
func (r *Reconciler) sweepStamps(ctx context.Context) error {
	sweep := func(ctx context.Context) error {
		if r.Pods.Synced() != nil {
			return periodic.ErrNotYet
		}
		return r.expireStamps(ctx)
	}
	return periodic.Loop{Sync: sweep, Period: stampSweepPeriod, Failure: "Could not remove the old stamps"}.Start(ctx)
}

// expireStamps deletes the stored stamps that no delete can still rely on. It waits
// for the pods that were deleted and whose record does not say so yet, as after an outage.
func (r *Reconciler) expireStamps(ctx context.Context) error {
	return r.Resolver.Stamps.Expire(ctx, r.Clock.Now().Add(-timing.StampLifetime), func(uid types.UID) bool {
		seen := r.Pods.Get(uid)
		if seen.Pod == nil || seen.Done || (seen.Pod.DeletionTimestamp == nil && !seen.Gone()) || podrecord.WasRecorded(seen.Pod) {
			return false
		}
		draft, err := r.Records.Open(ctx, podrecord.Blank(podrecord.RefOf(seen.Pod), ""))
		return err != nil || !podrecord.StopBegan(draft.Record)
	})
}
