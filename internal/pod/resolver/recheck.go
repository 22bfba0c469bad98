package resolver

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record"
)

// Recheck checks a record's revocable notice against the API server. It returns
// the verdict that replaces it if the pod's place is wanted again, and otherwise nil.
// pod is nil if it has gone.
func (r Resolver) Recheck(ctx context.Context, rec *v1alpha1.Termination, pod *corev1.Pod) (*reason.Verdict, error) {
	pod = withFormerOwner(rec, pod)
	gatherer := r.Evidence
	if _, recorded := evidence.Lineage(pod); recorded {
		gatherer.Notes = nil // Only the chain of owners matters here, and the pod has that.
	}
	e, err := gatherer.Gather(ctx, pod)
	if err != nil {
		return nil, fmt.Errorf("checking whether the place of pod %s is wanted again: %w", pod.Name, err)
	}
	return reason.WantedAgain(e, record.Notice(rec, nil)), nil
}

// withFormerOwner returns the pod under the owner that it had, since an orphan delete takes the reference away.
func withFormerOwner(rec *v1alpha1.Termination, pod *corev1.Pod) *corev1.Pod {
	if pod == nil {
		subject := rec.Spec.Subject
		pod = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: subject.Namespace, Name: subject.Name, UID: subject.UID},
			Spec:       corev1.PodSpec{NodeName: rec.Spec.NodeName},
		}
	}
	if len(pod.OwnerReferences) > 0 || len(rec.Status.Owners) == 0 {
		return pod
	}
	owned, owner := *pod, rec.Status.Owners[0]
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	return &owned
}
