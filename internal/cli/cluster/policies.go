package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/policy/lookup"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
)

// PolicyOf returns a pod's policy, or nil.
func (c *Cluster) PolicyOf(ctx context.Context, pod metav1.Object) (*v1alpha1.TerminationPolicy, error) {
	policy, err := lookup.Policy(ctx, binding.Of(pod), c)
	if absent(err) {
		return nil, nil
	}
	return policy, err
}

// TeardownsOf lists the policies that target an object, as far as the user may see them.
func (c *Cluster) TeardownsOf(ctx context.Context, object client.Object) ([]v1alpha1.TeardownPolicy, error) {
	var list v1alpha1.TeardownPolicyList
	err := c.List(ctx, &list)
	if apierrors.IsForbidden(err) {
		err = c.List(ctx, &list, client.InNamespace(object.GetNamespace()))
	}
	if err != nil && !absent(err) {
		return nil, fmt.Errorf("listing each TeardownPolicy: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(policy v1alpha1.TeardownPolicy) bool {
		t := policy.Spec.Target
		return policy.TargetNamespace() != object.GetNamespace() || !names(object, t.APIVersion, t.Kind, t.Name, t.Selector)
	}), nil
}

// Keep is a policy's entry that keeps an object.
type Keep struct {
	Policy v1alpha1.PolicyReference
	Keep   v1alpha1.Keep
}

// KeepersOf lists the entries that keep an object.
func (c *Cluster) KeepersOf(ctx context.Context, object client.Object) ([]Keep, error) {
	var forPods v1alpha1.TerminationPolicyList
	var forTeardown v1alpha1.TeardownPolicyList
	for _, list := range []client.ObjectList{&forPods, &forTeardown} {
		if err := c.List(ctx, list, client.InNamespace(object.GetNamespace())); err != nil && !absent(err) {
			return nil, fmt.Errorf("listing policies: %w", err)
		}
	}
	var keepers []Keep
	add := func(kind, name string, entries []v1alpha1.Keep) {
		for _, keep := range entries {
			if names(object, keep.APIVersion, keep.Kind, keep.Name, keep.Selector) {
				keepers = append(keepers, Keep{v1alpha1.PolicyReference{Kind: kind, Name: name}, keep})
			}
		}
	}
	for _, policy := range forPods.Items {
		add(v1alpha1.KindTerminationPolicy, policy.Name, policy.Spec.Keep)
	}
	for _, policy := range forTeardown.Items {
		add(v1alpha1.KindTeardownPolicy, policy.Name, policy.Spec.Keep)
	}
	return keepers, nil
}

func names(object client.Object, apiVersion, kind, name string, selector *metav1.LabelSelector) bool {
	if kube.GroupKind(apiVersion, kind) != object.GetObjectKind().GroupVersionKind().GroupKind() {
		return false
	}
	matcher, err := metav1.LabelSelectorAsSelector(selector)
	return name == object.GetName() || err == nil && matcher.Matches(labels.Set(object.GetLabels()))
}

// Evidence gathers what the controller would decide a pod's reason on. A user
// who may not read nodes or namespaces is told what is assumed of them.
func (c *Cluster) Evidence(ctx context.Context, pod *corev1.Pod) (reason.Evidence, error) {
	reader := assuming{Reader: c, warn: c.Warn}
	return evidence.Gatherer{Clock: c.Clock, Live: reader, Cached: reader}.Gather(ctx, pod)
}

type assuming struct {
	client.Reader
	warn func(string)
}

func (a assuming) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	err := a.Reader.Get(ctx, key, object, options...)
	if !apierrors.IsForbidden(err) || key.Namespace != "" {
		return err
	}
	object.SetName(key.Name)
	if _, isNode := object.(*corev1.Node); isNode {
		a.warn(fmt.Sprintf("you may not read node %s, so it is taken to have no labels, taints or cordon", key.Name))
	}
	return nil
}
