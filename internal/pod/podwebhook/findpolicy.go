package podwebhook

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/lookup"
	"postlude.dev/postlude/internal/wire/timing"
)

const (
	// cachePoll is how often the cache is read while a new pod waits.
	cachePoll = 50 * time.Millisecond

	// burstGap is the longest pause between the pods of one burst.
	burstGap   = 250 * time.Millisecond
	burstCount = 1024
)

// policyFinder finds the policy of a new pod. The first pod of a burst reads it from the API server, because
// a policy is often applied with its workload and injection is permanent. The others use the cache once it has caught up.
type policyFinder struct {
	live, cached client.Reader
	// bursts holds the policyVersion that each burst began with.
	bursts *utilcache.LRUExpireCache
}

type policyVersion struct {
	uid        types.UID
	generation int64
}

func newPolicyFinder(live, cached client.Reader) policyFinder {
	return policyFinder{live: live, cached: cached, bursts: utilcache.NewLRUExpireCache(burstCount)}
}

// await returns nil if the policy does not come to exist in time.
func (f policyFinder) await(ctx context.Context, key client.ObjectKey) (policy *v1alpha1.TerminationPolicy, err error) {
	if key.Name == "" {
		return nil, nil
	}
	find := func(ctx context.Context, reader client.Reader) bool {
		policy, err = lookup.Policy(ctx, key, reader)
		return policy != nil
	}
	value, _ := f.bursts.Get(key)
	first, inBurst := value.(policyVersion)
	caughtUp := inBurst && find(ctx, f.cached) && policy.UID == first.uid && policy.Generation >= first.generation
	if !caughtUp && !find(ctx, f.live) {
		// A timeout leaves the policy nil, which says enough.
		_ = wait.PollUntilContextTimeout(ctx, cachePoll, timing.PolicyWait, true, func(context.Context) (bool, error) {
			return find(ctx, f.cached), nil
		})
	}
	if policy != nil {
		f.bursts.Add(key, policyVersion{policy.UID, policy.Generation}, burstGap)
	}
	return policy, err
}
