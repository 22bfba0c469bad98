package kube

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"postlude.dev/postlude/api/v1alpha1"
)

// MaxOwnerDepth bounds a chain of owners, which nothing keeps from being a cycle.
const MaxOwnerDepth = 5

// GarbageCollector is the user who deletes an object whose owner has gone.
const GarbageCollector = "system:serviceaccount:kube-system:generic-garbage-collector"

// GroupKind drops the version of a kind.
func GroupKind(apiVersion, kind string) schema.GroupKind {
	return schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()
}

// Metadata returns an empty object for reading only the metadata of a kind.
func Metadata(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object
}

// NamespaceMetadata returns an empty object for reading a namespace's metadata.
func NamespaceMetadata() *metav1.PartialObjectMetadata {
	return Metadata(corev1.SchemeGroupVersion.WithKind("Namespace"))
}

// IsGone reports whether the API server said that no object has this name. It also
// answers 404 for a version or a kind that it does not serve, which proves nothing.
func IsGone(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// IsStale reports whether a write failed only because it was based on an outdated read.
func IsStale(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// MetadataList returns an empty list for reading only the metadata of a kind.
func MetadataList(kind schema.GroupVersionKind) *metav1.PartialObjectMetadataList {
	return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind + "List"}}
}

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

// EmptySelector reports whether the selector has no requirement.
func EmptySelector(selector *metav1.LabelSelector) bool {
	return selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0
}

// Selects reports whether the name or else the selector of a policy's target, or of an entry of its keep, selects
// the object. A selector that is empty or not valid selects nothing. The caller compares kinds and namespaces.
func Selects(name string, selector *metav1.LabelSelector, object metav1.Object) bool {
	if EmptySelector(selector) {
		return false
	}
	if name != "" {
		return object.GetName() == name
	}
	// Removing a hook's Job must not start another, and our own state is not for keeping.
	set := labels.Set(object.GetLabels())
	if set.Has(v1alpha1.LabelSubjectUID) || set.Has(v1alpha1.LabelState) {
		return false
	}
	matcher, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && matcher.Matches(set)
}
