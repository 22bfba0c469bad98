package webhook

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/finalizer"
)

// WarnHeld warns whoever updates an object that is deleted and that we hold. A
// reinstall over it reports success, and then vanishes with it.
func WarnHeld(_ context.Context, request admission.Request) admission.Response {
	object, err := decode[metav1.PartialObjectMetadata](request.Object)
	if err != nil || object.DeletionTimestamp == nil || len(finalizer.Ours(object)) == 0 {
		return admission.Allowed("")
	}
	// Asking for a retry is the one update that is meant for a held object.
	before, err := decode[metav1.PartialObjectMetadata](request.OldObject)
	if retry := object.Annotations[v1alpha1.AnnotationRetry]; err == nil && retry != "" && retry != before.Annotations[v1alpha1.AnnotationRetry] {
		return admission.Allowed("")
	}
	return admission.Allowed("").WithWarnings(fmt.Sprintf(
		"%s %s is deleted and is only held by Postlude (%s); it will vanish with this change, so apply it again once it is gone",
		request.Kind.Kind, object.Name, strings.Join(finalizer.Ours(object), ", ")))
}
