package keep

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cause"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/kube"
)

// claim is one policy's wish to keep one object. It lasts while the policy exists, lingering included.
type claim struct {
	policy  client.Object
	timeout time.Duration
}

func keepsOf(policy client.Object) []v1alpha1.Keep {
	switch policy := policy.(type) {
	case *v1alpha1.TerminationPolicy:
		return policy.Spec.Keep
	case *v1alpha1.TeardownPolicy:
		return policy.Spec.Keep
	}
	return nil
}

func (k *Keeper) claims(ctx context.Context, object *metav1.PartialObjectMetadata) ([]claim, error) {
	if k.kinds.CanKeep(kinds.RefOf(object).Kind) != nil {
		return nil, nil
	}
	var terminations v1alpha1.TerminationPolicyList
	var teardowns v1alpha1.TeardownPolicyList
	for _, list := range []client.ObjectList{&terminations, &teardowns} {
		if err := k.client.List(ctx, list, client.InNamespace(object.Namespace), client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing policies: %w", err)
		}
	}
	var claims []claim
	consider := func(policy client.Object) {
		for _, keep := range keepsOf(policy) {
			if kinds.Kept(object.Namespace, keep).Matches(object) {
				claims = append(claims, claim{policy, keep.Timeout.Or(v1alpha1.DefaultKeepTimeout)})
			}
		}
	}
	for i := range terminations.Items {
		consider(&terminations.Items[i])
	}
	for i := range teardowns.Items {
		consider(&teardowns.Items[i])
	}
	return claims, nil
}

// need finds what the claim's policy has that needs the deleted object.
func (k *Keeper) need(ctx context.Context, c claim, deleted time.Time, service *corev1.Service) (need, error) {
	if policy, ok := c.policy.(*v1alpha1.TeardownPolicy); ok {
		return k.needOfTargets(ctx, policy)
	}
	var pods corev1.PodList
	err := k.client.List(ctx, &pods, client.InNamespace(c.policy.GetNamespace()),
		client.MatchingLabels{v1alpha1.LabelPolicy: c.policy.GetName()}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return unused, fmt.Errorf("listing the pods of policy %s: %w", c.policy.GetName(), err)
	}
	var users []*corev1.Pod
	for i := range pods.Items {
		if uses(&pods.Items[i], deleted, service) {
			users = append(users, &pods.Items[i])
		}
	}
	switch {
	case len(users) == 0:
		return unused, nil
	case slices.ContainsFunc(users, kube.Ending):
		return ending, nil
	case time.Since(deleted) < min(c.timeout, v1alpha1.Linger)-recheck:
		return idle, nil // It is kept for now either way, so the owners need not be read.
	}
	return k.needByOwners(ctx, users)
}

// needByOwners looks for a pod that is due for removal, or under a teardown.
func (k *Keeper) needByOwners(ctx context.Context, pods []*corev1.Pod) (need, error) {
	// A StatefulSet's highest ordinals go first.
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(b.Name, a.Name) })
	for _, pod := range pods {
		e, err := k.gatherer.Gather(ctx, pod)
		if err != nil {
			return unused, fmt.Errorf("reading the owners of pod %s: %w", pod.Name, err)
		}
		if cause.Unwanted(e) || slices.ContainsFunc(e.Owners, underTeardown) {
			return ending, nil
		}
	}
	return idle, nil
}

func underTeardown(owner cause.Owner) bool {
	return owner.State == cause.Deleting && finalizer.Has(owner.Object, v1alpha1.FinalizerTeardown)
}

func (k *Keeper) needOfTargets(ctx context.Context, policy *v1alpha1.TeardownPolicy) (need, error) {
	targets, err := k.kinds.Select(ctx, kinds.Targeted(policy.Namespace, policy.Spec.Target))
	if err != nil && !kinds.IsUnavailable(err) {
		return unused, err
	}
	found := unused
	for _, target := range targets {
		switch {
		case !finalizer.Has(target, v1alpha1.FinalizerTeardown):
		case target.DeletionTimestamp != nil:
			return ending, nil
		default:
			found = idle
		}
	}
	return found, nil
}
