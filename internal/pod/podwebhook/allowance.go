package podwebhook

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/internal/kube/review"
	"postlude.dev/postlude/internal/pod/inject"
)

// KeepAllowance admits every update of a pod, and puts back a memory allowance that the update would take away.
func KeepAllowance(ctx context.Context, request admission.Request) admission.Response {
	response, err := keepAllowance(request)
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not keep a pod's memory allowance")
		return admission.Allowed("")
	}
	return response
}

func keepAllowance(request admission.Request) (admission.Response, error) {
	stored, storedErr := review.Decode[corev1.Pod](request.OldObject)
	updated, updatedErr := review.Decode[corev1.Pod](request.Object)
	if err := errors.Join(storedErr, updatedErr); err != nil {
		return admission.Response{}, err
	}
	patch, err := inject.KeepAllowance(stored, updated)
	if err != nil {
		return admission.Response{}, err
	}
	return withPatch(admission.Allowed(""), patch)
}
