package v1alpha1

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// HookFailurePolicy says what follows a hook that failed, timed out or was missed.
// +kubebuilder:validation:Enum=Continue;Hold
type HookFailurePolicy string

// The failure policies of a hook.
const (
	// HookContinue records the failure and goes on.
	HookContinue HookFailurePolicy = "Continue"
	// HookHold holds the subject until a person retries the hook or releases it.
	HookHold HookFailurePolicy = "Hold"
)

// Hook is an action that the controller runs at least once, outside the subject.
// +kubebuilder:validation:XValidation:rule="has(self.job) != has(self.http)",message="set exactly one of job and http"
// +kubebuilder:validation:XValidation:rule="!has(self.http) || !has(self.http.pod)",message="http.pod is for prepare, while the pod still runs; call a Service here"
type Hook struct {
	// name identifies the hook in the record.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// when limits the hook to some notices. Left out, it runs for every reason.
	// +optional
	// +nullable
	When *When `json:"when,omitempty"`

	// needs names earlier actions that must have Succeeded, or this hook is Missed.
	// Left out, a guarded hook needs all earlier guarded work that matches the notice. [] needs nothing.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=atomic
	// +optional
	Needs []string `json:"needs,omitzero"`

	// timeout limits all attempts together, counted from the first one, and for
	// each node under EachNode. When it runs out, onFailure applies. Defaults to 5m.
	// +kubebuilder:default="5m"
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// retries is how many further attempts follow a failed one, with backoff. Defaults to 3.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	Retries *int32 `json:"retries,omitempty"`

	// onFailure is Continue, the default, which records the failure and goes on,
	// or Hold, which holds the subject until a person retries the hook or releases it.
	// +kubebuilder:default=Continue
	// +optional
	OnFailure HookFailurePolicy `json:"onFailure,omitempty"`

	// job runs a Job in the policy's namespace, or for a cluster policy in its hookNamespace or the pod's.
	// +optional
	Job *JobHook `json:"job,omitempty"`

	// http sends the notice as a CloudEvent to a Service in that namespace.
	// +optional
	HTTP *HTTPHook `json:"http,omitempty"`
}

// Placement says where a hook's Job runs.
// +kubebuilder:validation:Enum=AnyNode;SameNode;EachNode
type Placement string

// The placements.
const (
	// AnyNode leaves it to the scheduler.
	AnyNode Placement = "AnyNode"
	// SameNode is the node of the pod that ended.
	SameNode Placement = "SameNode"
	// EachNode is every existing node that the target's pods have run on.
	EachNode Placement = "EachNode"
)

// JobHook runs a pod to completion, with the notice in its environment.
type JobHook struct {
	// placement is AnyNode, the default; SameNode for a pod; or EachNode for a workload.
	// +kubebuilder:default=AnyNode
	// +optional
	Placement Placement `json:"placement,omitempty"`

	// parallelism is how many nodes EachNode works on at once. Defaults to 10.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	// +optional
	Parallelism *int32 `json:"parallelism,omitempty"`

	// podVolumes names volumes of the pod that ended, claims or host paths, that the template may mount. A host path implies SameNode.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=set
	// +optional
	PodVolumes []string `json:"podVolumes,omitempty"`

	// podTemplate is a Kubernetes pod template. It may not carry the label postlude.dev/policy.
	// +kubebuilder:pruning:PreserveUnknownFields
	PodTemplate runtime.RawExtension `json:"podTemplate"`
}

// DecodePodTemplate returns the template as written.
func (j JobHook) DecodePodTemplate() (corev1.PodTemplateSpec, error) {
	var template corev1.PodTemplateSpec
	if err := decodeStrictly(j.PodTemplate, &template); err != nil {
		return corev1.PodTemplateSpec{}, fmt.Errorf("not a pod template: %w", err)
	}
	return template, nil
}

// HTTPHook posts a CloudEvent to a pod. A 2xx means "done". A 202, 429 or 503 with
// Retry-After means "ask again", and so does any 202 in prepare, or where a later
// hook needs this one. Redirects are not followed.
// +kubebuilder:validation:XValidation:rule="has(self.service) != has(self.pod)",message="set exactly one of service and, in prepare, pod"
type HTTPHook struct {
	// service selects the receiver.
	// +optional
	Service ServiceReference `json:"service,omitzero"`

	// pod makes the leaving pod itself the receiver. It is for prepare, and not for a pod on the host's network.
	// +optional
	Pod *PodPort `json:"pod,omitempty"`

	// path may carry a query. Defaults to /.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="self.startsWith('/')",message="must start with /; a hook calls a Service or its pod, never a URL"
	// +optional
	Path string `json:"path,omitempty"`
}

// PodPort names a port of the leaving pod.
type PodPort struct {
	// port is a number, or the name of a port of the pod.
	// +kubebuilder:validation:XIntOrString
	Port intstr.IntOrString `json:"port"`
}

// ServiceReference names a port of a Service with a selector, in the namespace where the policy's Jobs run.
type ServiceReference struct {
	// name of the Service.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// port is the number or the name of one of the Service's ports.
	// +kubebuilder:validation:XIntOrString
	Port intstr.IntOrString `json:"port"`
}
