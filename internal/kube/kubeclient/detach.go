package kubeclient

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

// Detach moves a pod from its ReplicaSet to the Deployment, in one patch.
func Detach(ctx context.Context, c client.Writer, pod *metav1.ObjectMeta, deployment *appsv1.Deployment, d kube.Detachment) error {
	encoded, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return changeController(ctx, c, pod, *metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment")), func(next *metav1.ObjectMeta) {
		delete(next.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		metav1.SetMetaDataAnnotation(next, v1alpha1.AnnotationDetached, string(encoded))
	})
}

// Reattach puts a detached pod back, and does nothing to any other. The ReplicaSet then removes
// whichever pod it has too many, and the garbage collector removes the pod if that set has gone.
func Reattach(ctx context.Context, c client.Writer, pod *metav1.ObjectMeta) error {
	d := kube.DetachmentOf(pod)
	if d == nil {
		return nil
	}
	return changeController(ctx, c, pod, d.ReplicaSet, func(next *metav1.ObjectMeta) {
		metav1.SetMetaDataLabel(next, appsv1.DefaultDeploymentUniqueLabelKey, d.Hash)
		delete(next.Annotations, v1alpha1.AnnotationDetached)
	})
}

// changeController fails on another pod of the same name, and is not disturbed by the kubelet's writes.
func changeController(ctx context.Context, c client.Writer, pod *metav1.ObjectMeta, controller metav1.OwnerReference, change func(*metav1.ObjectMeta)) error {
	before := &corev1.Pod{ObjectMeta: *pod.DeepCopy()}
	// A patch that empties a map would remove the keys that a cached pod lacks.
	metav1.SetMetaDataAnnotation(&before.ObjectMeta, v1alpha1.AnnotationOwners, pod.Annotations[v1alpha1.AnnotationOwners])
	after := before.DeepCopy()
	before.UID = ""
	after.OwnerReferences = append(slices.DeleteFunc(after.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return ref.Controller != nil && *ref.Controller
	}), controller)
	change(&after.ObjectMeta)
	if err := c.Patch(ctx, after, client.StrategicMergeFrom(before)); err != nil {
		return fmt.Errorf("moving pod %s to %s %s: %w", pod.Name, controller.Kind, controller.Name, err)
	}
	return nil
}
