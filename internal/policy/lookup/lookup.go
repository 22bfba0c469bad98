// Package lookup fetches the policy that package binding names.
package lookup

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// Policy returns nil if the policy does not exist or its name is empty.
func Policy(ctx context.Context, key client.ObjectKey, reader client.Reader) (*v1alpha1.TerminationPolicy, error) {
	if key.Name == "" {
		return nil, nil
	}
	policy, err := kubeclient.Find[v1alpha1.TerminationPolicy](ctx, reader, key.Namespace, key.Name)
	if err != nil {
		return nil, fmt.Errorf("reading TerminationPolicy %s: %w", key, err)
	}
	return policy, nil
}
