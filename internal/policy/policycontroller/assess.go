package policycontroller

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/pod/inject"
	"postlude.dev/postlude/internal/pod/tracker"
)

const (
	// stuckAfter is how long past its deadline a pod that is owed nothing keeps its policy. Its node may be down.
	stuckAfter = 30 * time.Second
	// deletingRecheck is how often a deleted policy looks again at what it waits for.
	deletingRecheck = time.Second
)

// assessment is the state of a policy.
type assessment struct {
	Current, Outdated, Unprotected int32
	Ready                          metav1.Condition
	// Release means that the policy is deleted and nothing depends on it any more.
	Release   bool
	RecheckIn time.Duration
}

// assess works out a policy's state from the pods that name it and the objects that it keeps.
func assess(policy *v1alpha1.TerminationPolicy, pods []tracker.Seen, kept keep.Standing, now time.Time) assessment {
	var a assessment
	var unheld, dependent int
	digest := inject.Digest(policy.Spec)
	for _, seen := range pods {
		pod, held := seen.Pod, finalizer.Has(seen.Pod, v1alpha1.FinalizerCleanup)
		if held || (pod.DeletionTimestamp != nil && !seen.Done && now.Before(pod.DeletionTimestamp.Add(stuckAfter))) {
			dependent++
		}
		if kube.Ending(pod) {
			continue
		}
		a.count(pod, digest)
		if !held && len(policy.Spec.Cleanup) > 0 {
			unheld++
		}
	}

	a.Ready = metav1.Condition{Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonDeleting}
	switch deleted := policy.DeletionTimestamp; {
	case deleted == nil && kept.Reason != "":
		a.Ready.Reason, a.Ready.Message, a.RecheckIn = kept.Reason, kept.Message, kept.RecheckIn
	case deleted == nil && unheld > 0:
		a.Ready.Reason, a.Ready.Message = v1alpha1.ReasonPending, fmt.Sprintf("Pods that have yet to get the finalizer for their cleanup: %d", unheld)
	case deleted == nil:
		a.Ready = metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonInForce, Message: "The policy is in force"}
	case now.Before(deleted.Add(v1alpha1.Linger)):
		a.Ready.Message = fmt.Sprintf("The policy stays in force for %s, in case its pods are being deleted along with it", v1alpha1.Linger)
		a.RecheckIn = deleted.Add(v1alpha1.Linger).Sub(now)
	case dependent > 0:
		a.Ready.Message = fmt.Sprintf("Pods whose termination has yet to finish: %d; see `kubectl get terminations`", dependent)
		a.RecheckIn = deletingRecheck
	case kept.Kept != "":
		a.Ready.Message, a.RecheckIn = kept.Kept+" is still being kept", deletingRecheck
	default:
		a.Release = true
	}
	return a
}

func (a *assessment) count(pod *corev1.Pod, digest string) {
	injected := pod.Annotations[v1alpha1.AnnotationInjected]
	_, sawWebhook := pod.Annotations[v1alpha1.AnnotationOwners]
	switch {
	case injected == digest:
		a.Current++
	case injected != "" || sawWebhook:
		a.Outdated++
	default:
		a.Unprotected++
	}
}
