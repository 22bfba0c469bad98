package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/api/v1alpha1"
)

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
