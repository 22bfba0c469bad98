package podwebhook

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
)

// onePolicy is a reader that has one generation of any policy.
type onePolicy struct {
	client.Reader
	generation int64
	reads      int
}

func (r *onePolicy) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	r.reads++
	into.(*v1alpha1.TerminationPolicy).Generation = r.generation
	return nil
}

func TestABurstReadsItsPolicyFromTheAPIServerUntilTheCacheHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live, cached := &onePolicy{}, &onePolicy{}
		finder := newPolicyFinder(live, cached)
		for _, step := range []struct {
			what         string
			after        time.Duration
			live, cached int64
			liveReads    int
		}{
			{"the first pod", 0, 2, 1, 1},
			{"a cache that lags", burstGap / 2, 2, 1, 1},
			{"a cache that has caught up", burstGap / 2, 2, 2, 0},
			{"a change during the burst", burstGap / 2, 3, 3, 0},
			{"the next burst", 2 * burstGap, 4, 3, 1},
		} {
			time.Sleep(step.after)
			live.generation, cached.generation, live.reads = step.live, step.cached, 0
			policy, err := finder.await(t.Context(), client.ObjectKey{Namespace: "shop", Name: "db"})
			if err != nil || policy.Generation != step.live || live.reads != step.liveReads {
				t.Errorf("%s: got %+v and %v after %d live reads", step.what, policy, err, live.reads)
			}
		}
	})
}
