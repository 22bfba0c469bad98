package v1alpha1

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/json"
)

// decodeStrictly reads a core type that a policy embeds. Such types are stored
// raw and checked by the policy webhook: their schemas would make each CRD too
// large for `kubectl apply`, and a typed field without a schema would let one
// bad policy break every client's list.
func decodeStrictly[T corev1.Container | corev1.PodTemplateSpec](raw runtime.RawExtension, into *T) error {
	if len(raw.Raw) == 0 {
		return errors.New("it is empty")
	}
	strict, err := json.UnmarshalStrict(raw.Raw, into)
	if err != nil {
		return err
	}
	return errors.Join(strict...)
}
