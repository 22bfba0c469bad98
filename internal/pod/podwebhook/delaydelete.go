package podwebhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/review"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// HandleDelete answers a delete by a StatefulSet's, a DaemonSet's or a ReplicaSet's controller. The webhook's entry lets no other through.
func (d *Delayer) HandleDelete(ctx context.Context, request admission.Request) admission.Response {
	pod, err := review.Decode[corev1.Pod](request.OldObject)
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	r := &removal{Delayer: d, Request: prepare.Request{User: request.UserInfo.Username}, dryRun: review.IsDryRun(request), pod: pod}
	if r.policy, err = d.policyThatDelays(ctx, pod); r.policy == nil {
		return r.answer(ctx, "", err)
	}
	why, err := r.refusal(ctx)
	return r.answer(ctx, why, err)
}

// answer refuses with 429, which every controller and drainer retries. After an error, a pod that
// has no record yet is let go as in an outage: unless this is a delete, and a hook has onFailure: Hold.
func (r *removal) answer(ctx context.Context, why string, err error) admission.Response {
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not decide about the removal of a pod")
		hasRecord := r.draft != nil && r.draft.Exists() && r.draft.Record.Status.Preparing()
		isBusy := errors.Is(err, context.DeadlineExceeded) || apierrors.IsTooManyRequests(err)
		if why = ""; r.policy != nil && (hasRecord || isBusy || (!r.Eviction && binding.Holds(r.policy))) {
			why = record.Refusal(r.pod.Namespace, r.pod.Name, notice.ReasonUnknown, fmt.Sprintf("hook %q is awaited, and Postlude could not go on: %v", r.policy.Spec.Prepare[0].Name, err))
		}
	}
	switch {
	case why == "":
		return admission.Allowed("")
	case r.dryRun: // A drain would retry its dry run for ever.
		return admission.Allowed("").WithWarnings("this would be refused at first: " + why)
	}
	return refuse(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, why)
}

func refuse(code int32, reason metav1.StatusReason, message string) admission.Response {
	response := admission.Denied(message)
	response.Result.Code, response.Result.Reason = code, reason
	return response
}

// countPods counts the pods that a ReplicaSet has, by the API server. The set sends all deletes of one
// try together and waits for them, so those share a count, and none gets the count of an earlier try.
func (d *Delayer) countPods(ctx context.Context, set *appsv1.ReplicaSet, watched int32) (int32, error) {
	if ptr.Deref(set.Spec.Replicas, 1) == 0 {
		return max(watched, 1), nil // Every pod is one too many.
	}
	count, err, _ := d.counts.Do(string(set.UID), func() (any, error) {
		selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
		if err != nil {
			return int32(0), err
		}
		active := fields.AndSelectors(fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)), fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)))
		pods := kube.MetadataList(corev1.SchemeGroupVersion.WithKind("Pod"))
		if err := d.Resolver.Evidence.Live.List(ctx, pods, &client.ListOptions{Namespace: set.Namespace, LabelSelector: selector, FieldSelector: active}); err != nil {
			return int32(0), fmt.Errorf("listing the pods of ReplicaSet %s: %w", set.Name, err)
		}
		var count int32
		for i := range pods.Items {
			if pod := &pods.Items[i]; pod.DeletionTimestamp == nil && metav1.IsControlledBy(pod, set) {
				count++
			}
		}
		return count, nil
	})
	return count.(int32), err
}
