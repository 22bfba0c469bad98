// Package review reads the parts of an AdmissionReview that every webhook needs.
package review

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// Decode reads an object of a request.
func Decode[T any](raw runtime.RawExtension) (*T, error) {
	object := new(T)
	if err := json.Unmarshal(raw.Raw, object); err != nil {
		return nil, fmt.Errorf("decoding the request: %w", err)
	}
	return object, nil
}

// DeleteOptions returns the options of a delete.
func DeleteOptions(request admission.Request) (*metav1.DeleteOptions, error) {
	if len(request.Options.Raw) == 0 {
		return &metav1.DeleteOptions{}, nil
	}
	return Decode[metav1.DeleteOptions](request.Options)
}

// IsDryRun reports whether the request must have no side effects.
func IsDryRun(request admission.Request) bool { return request.DryRun != nil && *request.DryRun }
