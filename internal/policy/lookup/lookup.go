// Package lookup fetches the policy that package binding names.
package lookup

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// Policy returns the policy from the first reader that has it, or nil if none has or the name is empty.
// Pass the cache and then the API server where a cache miss must not be taken for a missing policy.
func Policy(ctx context.Context, key client.ObjectKey, readers ...client.Reader) (*v1alpha1.TerminationPolicy, error) {
	if key.Name == "" {
		return nil, nil
	}
	for _, reader := range readers {
		policy, err := kubeclient.Find[v1alpha1.TerminationPolicy](ctx, reader, key.Namespace, key.Name)
		if err != nil {
			return nil, fmt.Errorf("reading TerminationPolicy %s: %w", key, err)
		}
		if policy != nil {
			return policy, nil
		}
	}
	return nil, nil
}
