// Package webhook holds the admission handlers. They refuse only a bad policy, a pod that demands a policy
// which it cannot be given, one that would start beside its predecessor's hook, and an install over a deleted object.
package webhook

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// The paths in the chart's webhook configurations. Package webhookconfig adds a secret to each.
const (
	PathInject      = "/inject-pod"
	PathStamp       = "/stamp-pod"
	PathFarewell    = "/note-delete"
	PathWarnHeld    = "/warn-held"
	PathCheckPolicy = "/check-policy"
)

func decode[T any](raw runtime.RawExtension) (*T, error) {
	object := new(T)
	if err := json.Unmarshal(raw.Raw, object); err != nil {
		return nil, fmt.Errorf("decoding the request: %w", err)
	}
	return object, nil
}

func deleteOptions(request admission.Request) (*metav1.DeleteOptions, error) {
	if len(request.Options.Raw) == 0 {
		return &metav1.DeleteOptions{}, nil
	}
	return decode[metav1.DeleteOptions](request.Options)
}

func isDryRun(request admission.Request) bool { return request.DryRun != nil && *request.DryRun }
