// Package binding decides which policy a pod has, and for how long a deleted policy still applies.
// It reads nothing from the cluster; package lookup fetches the policy that it names.
package binding

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
)

// Of names the TerminationPolicy of a pod, which need not exist. The name is empty if the pod has none.
func Of(pod metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: Name(pod.GetLabels())}
}

// Name is [Of] for callers that have only the labels, such as those of a pod template.
func Name(podLabels map[string]string) string {
	return podLabels[v1alpha1.LabelPolicy]
}

// OptedIn reports whether [OptedInPods] selects the pod. It does so even if the label is empty and names no policy.
func OptedIn(pod metav1.Object) bool {
	return labels.Set(pod.GetLabels()).Has(v1alpha1.LabelPolicy)
}

// OptedInPods selects the pods that the webhooks see and the cache holds.
func OptedInPods() metav1.LabelSelectorRequirement {
	return metav1.LabelSelectorRequirement{Key: v1alpha1.LabelPolicy, Operator: metav1.LabelSelectorOpExists}
}

// PodsOf returns the labels that select a policy's pods in its namespace.
func PodsOf(policyName string) labels.Set {
	return labels.Set{v1alpha1.LabelPolicy: policyName}
}

// LingerEnd returns the time at which a deleted policy of any kind stops being in force.
// It is the zero time for a policy that is not deleted.
func LingerEnd(policy metav1.Object) time.Time {
	if deleted := policy.GetDeletionTimestamp(); deleted != nil {
		return deleted.Add(v1alpha1.Linger)
	}
	return time.Time{}
}

// InForce reports whether a policy applies at the given time: it is not deleted, or it still lingers.
func InForce(policy metav1.Object, at time.Time) bool {
	return policy.GetDeletionTimestamp() == nil || at.Before(LingerEnd(policy))
}

// Delays reports whether a policy has prepare hooks and is in force.
func Delays(policy *v1alpha1.TerminationPolicy, at time.Time) bool {
	return len(policy.Spec.Prepare) > 0 && InForce(policy, at)
}

// Holds reports whether one of a policy's prepare hooks has onFailure: Hold, so that its pods also wait out an outage.
func Holds(policy *v1alpha1.TerminationPolicy) bool {
	return slices.ContainsFunc(policy.Spec.Prepare, func(h v1alpha1.PrepareHook) bool { return h.Hook().OnFailure == v1alpha1.HookHold })
}
