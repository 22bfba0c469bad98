package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is an API object that a client can read into.
type Object interface {
	metav1.Object
	runtime.Object
}

// WorkloadKinds are the built-in kinds that own pods.
func WorkloadKinds() []schema.GroupKind {
	return []schema.GroupKind{
		{Group: "apps", Kind: "Deployment"},
		{Group: "apps", Kind: "StatefulSet"},
		{Group: "apps", Kind: "DaemonSet"},
		{Group: "apps", Kind: "ReplicaSet"},
		{Group: "batch", Kind: "Job"},
		{Group: "batch", Kind: "CronJob"},
	}
}

// NewWorkload returns an empty object of a kind whose controller we understand, or nil.
func NewWorkload(kind schema.GroupKind) Object {
	switch kind.String() {
	case "Deployment.apps":
		return &appsv1.Deployment{}
	case "ReplicaSet.apps":
		return &appsv1.ReplicaSet{}
	case "StatefulSet.apps":
		return &appsv1.StatefulSet{}
	case "DaemonSet.apps":
		return &appsv1.DaemonSet{}
	case "Job.batch":
		return &batchv1.Job{}
	case "CronJob.batch":
		return &batchv1.CronJob{}
	case "ReplicationController":
		return &corev1.ReplicationController{}
	}
	return nil
}
