package kube

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
)

// Detachment is the value of [v1alpha1.AnnotationDetached]. A detached pod has lost its pod-template-hash and has its
// Deployment for a controller. Its ReplicaSet counts it gone, while it still serves, counts for budgets, and goes with the Deployment.
type Detachment struct {
	// UID is the pod's, since annotations get copied.
	UID types.UID `json:"uid"`
	// ReplicaSet and Hash are what it takes to put the pod back.
	ReplicaSet metav1.OwnerReference `json:"replicaSet"`
	Hash       string                `json:"hash"`
	// Eviction is set if the ReplicaSet still wants a pod in this one's place.
	Eviction bool `json:"eviction,omitempty"`
	// Available is how many of the Deployment's pods were available, detached ones included.
	Available int32 `json:"available"`
}

// DetachmentOf returns nil for a pod that Postlude has not taken from its ReplicaSet.
func DetachmentOf(pod metav1.Object) *Detachment {
	value, annotated := pod.GetAnnotations()[v1alpha1.AnnotationDetached]
	var d Detachment
	if !annotated || json.Unmarshal([]byte(value), &d) != nil || d.UID != pod.GetUID() {
		return nil
	}
	return &d
}
