package resolver

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/reason"
)

// Situation reads what decides about the preparation of a pod.
func (r Resolver) Situation(ctx context.Context, pod *corev1.Pod) (s prepare.Situation, err error) {
	if s.Evidence, err = r.Evidence.Gather(ctx, pod); err != nil {
		return s, fmt.Errorf("reading the owners of pod %s: %w", pod.Name, err)
	}
	if s.ReplicaSet() != nil {
		s.ExclusiveClaim, err = r.ExclusiveClaim(ctx, pod)
	} else if set := s.DaemonSet(); set != nil {
		s.NewestRevision, err = r.newestRevision(ctx, set)
	}
	return s, err
}

// BeginningOf returns the beginning of a preparation.
func BeginningOf(s prepare.Situation, policy *v1alpha1.TerminationPolicy, verdict reason.Verdict) podrecord.Beginning {
	b := podrecord.Beginning{Pod: s.Pod, Policy: policy, Verdict: verdict, Now: s.Now}
	for _, owner := range s.Owners {
		b.Owners = append(b.Owners, owner.Owner)
	}
	return b
}

// ExclusiveClaim names a claim of the pod that a successor on another node could not mount, or returns "".
func (r Resolver) ExclusiveClaim(ctx context.Context, pod *corev1.Pod) (string, error) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := kubeclient.Find[corev1.PersistentVolumeClaim](ctx, r.Evidence.Live, pod.Namespace, volume.PersistentVolumeClaim.ClaimName)
		if err != nil {
			return "", err
		}
		if claim != nil && prepare.Exclusive(claim.Spec.AccessModes, volume.PersistentVolumeClaim.ReadOnly) {
			return claim.Name, nil
		}
	}
	return "", nil
}

func (r Resolver) newestRevision(ctx context.Context, set *appsv1.DaemonSet) (hash string, err error) {
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
	var revisions appsv1.ControllerRevisionList
	if err == nil {
		err = r.Evidence.Live.List(ctx, &revisions, client.InNamespace(set.Namespace), client.MatchingLabelsSelector{Selector: selector})
	}
	if err != nil {
		return "", fmt.Errorf("listing the revisions of DaemonSet %s: %w", set.Name, err)
	}
	var newest int64
	for _, revision := range revisions.Items {
		if metav1.IsControlledBy(&revision, set) && revision.Revision > newest {
			newest, hash = revision.Revision, revision.Labels[appsv1.ControllerRevisionHashLabelKey]
		}
	}
	return hash, nil
}

// Budgets lists the disruption budgets of a namespace.
func (r Resolver) Budgets(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	var budgets policyv1.PodDisruptionBudgetList
	if err := r.Evidence.Live.List(ctx, &budgets, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("listing the disruption budgets of namespace %s: %w", namespace, err)
	}
	return budgets.Items, nil
}
