// Package lookup fetches policies, above all the one that package binding names.
package lookup

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// Policy returns nil if the policy does not exist or its name is empty.
func Policy(ctx context.Context, key client.ObjectKey, reader client.Reader) (*v1alpha1.TerminationPolicy, error) {
	if key.Name == "" {
		return nil, nil
	}
	return kubeclient.Find[v1alpha1.TerminationPolicy](ctx, reader, key.Namespace, key.Name)
}

// All lists the policies of every kind in a namespace, or in all for "". They must not be changed.
func All(ctx context.Context, cached client.Reader, namespace string) (policies []client.Object, err error) {
	for _, list := range []client.ObjectList{&v1alpha1.TerminationPolicyList{}, &v1alpha1.TeardownPolicyList{}} {
		if err := cached.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing policies: %w", err)
		}
		_ = meta.EachListItem(list, func(policy runtime.Object) error { // It fails only for a type that is no list.
			policies = append(policies, policy.(client.Object))
			return nil
		})
	}
	return policies, nil
}
