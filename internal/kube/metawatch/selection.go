package metawatch

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
)

// Ref names one object of any kind.
type Ref struct {
	Kind            schema.GroupKind
	Namespace, Name string
}

// RefOf names an object.
func RefOf(object *metav1.PartialObjectMetadata) Ref {
	return Ref{object.GroupVersionKind().GroupKind(), object.Namespace, object.Name}
}

// RefOfSubject names a record's subject.
func RefOfSubject(subject v1alpha1.Subject) Ref {
	return Ref{kube.GroupKind(subject.APIVersion, subject.Kind), subject.Namespace, subject.Name}
}

func (r Ref) String() string { return fmt.Sprintf("%s %s/%s", r.Kind, r.Namespace, r.Name) }

// Digest stands for the object in the names of our own objects.
func (r Ref) Digest() string {
	sum := sha256.Sum256([]byte(r.String()))
	return hex.EncodeToString(sum[:16])
}

// Selection is the objects that a policy targets or keeps.
type Selection struct {
	Kind      schema.GroupKind
	Namespace string
	// Name is empty where Selector selects.
	Name     string
	Selector *metav1.LabelSelector
}

// Targeted is what a target selects for a policy in this namespace.
func Targeted(namespace string, target v1alpha1.Target) Selection {
	return Selection{kube.GroupKind(target.APIVersion, target.Kind), cmp.Or(target.Namespace, namespace), target.Name, target.Selector}
}

// Kept is what an entry of keep selects for a policy in this namespace.
func Kept(namespace string, keep v1alpha1.Keep) Selection {
	return Selection{kube.GroupKind(keep.APIVersion, keep.Kind), namespace, keep.Name, keep.Selector}
}

// Empty reports whether the selector has no requirement. The policy webhook refuses such a selector, but it may be stored.
func (s Selection) Empty() bool { return kube.EmptySelector(s.Selector) }

// Matches reports whether the object is selected. A selector that is empty or not valid selects nothing.
func (s Selection) Matches(object *metav1.PartialObjectMetadata) bool {
	ref := RefOf(object)
	return ref.Kind == s.Kind && ref.Namespace == s.Namespace && kube.Selects(s.Name, s.Selector, object)
}
