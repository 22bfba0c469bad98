package podwebhook

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

const (
	// policyWait is for Helm, which creates a policy after the Deployment that names it.
	policyWait = 2 * time.Second
	policyPoll = 50 * time.Millisecond

	// burstGap is the longest pause between the pods of one burst.
	burstGap   = 250 * time.Millisecond
	burstCount = 1024
)

// policyFinder finds the policy of a new pod. The first pod of a burst reads it live: a policy is often applied
// along with its workload, and what goes into a pod stays there. The others use the cache, once that has caught up.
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
func (f policyFinder) await(ctx context.Context, namespace, name string) (policy *v1alpha1.TerminationPolicy, err error) {
	if name == "" {
		return nil, nil
	}
	find := func(ctx context.Context, reader client.Reader) bool {
		policy, err = kubeclient.Find[v1alpha1.TerminationPolicy](ctx, reader, namespace, name)
		return policy != nil
	}
	key := client.ObjectKey{Namespace: namespace, Name: name}
	value, _ := f.bursts.Get(key)
	first, inBurst := value.(policyVersion)
	caughtUp := inBurst && find(ctx, f.cached) && policy.UID == first.uid && policy.Generation >= first.generation
	if !caughtUp && !find(ctx, f.live) {
		// Running out of time is the answer nil.
		_ = wait.PollUntilContextTimeout(ctx, policyPoll, policyWait, true, func(context.Context) (bool, error) {
			return find(ctx, f.cached), nil
		})
	}
	if policy != nil {
		f.bursts.Add(key, policyVersion{policy.UID, policy.Generation}, burstGap)
	}
	return policy, err
}
