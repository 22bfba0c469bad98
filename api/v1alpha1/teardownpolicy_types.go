package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TeardownPolicy says what happens when a workload is deleted. Updates and restarts run nothing.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=postlude,shortName=tearpol
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.target.kind`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.target.name`
// +kubebuilder:printcolumn:name="Targets",type=integer,JSONPath=`.status.targets`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type TeardownPolicy struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec names the target and what runs around its deletion.
	Spec TeardownPolicySpec `json:"spec"`

	// status says whether the policy is in force.
	// +optional
	Status TeardownPolicyStatus `json:"status,omitzero"`
}

// TargetNamespace is the namespace in which the policy looks for targets.
func (p *TeardownPolicy) TargetNamespace() string {
	if p.Spec.Target.Namespace != "" {
		return p.Spec.Target.Namespace
	}
	return p.Namespace
}

// TeardownPolicySpec lists what happens when a target is deleted, in the order that it happens.
// Hooks run, and records are kept, in the policy's namespace.
type TeardownPolicySpec struct {
	// target selects the objects that have Postlude's finalizer until their teardown has run.
	Target Target `json:"target"`

	// before runs while the target's pods still run. It is missed where they go
	// first: under foreground or namespace deletion.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(h, !has(h.job) || (h.job.placement != 'SameNode' && !has(h.job.podVolumes)))",message="job.placement SameNode and job.podVolumes are for a TerminationPolicy; use EachNode and the template's own volumes"
	// +listType=map
	// +listMapKey=name
	// +optional
	Before []Hook `json:"before,omitempty"`

	// podsTimeout limits the wait for the pods to go, counted from the end of before. Defaults to 5m.
	// +kubebuilder:default="5m"
	// +optional
	PodsTimeout Duration `json:"podsTimeout,omitempty"`

	// after runs once the pods are gone, and never beside one that is known to be running.
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self.all(h, !has(h.job) || (h.job.placement != 'SameNode' && !has(h.job.podVolumes)))",message="job.placement SameNode and job.podVolumes are for a TerminationPolicy; use EachNode and the template's own volumes"
	// +listType=map
	// +listMapKey=name
	// +optional
	After []Hook `json:"after,omitempty"`

	// keep names objects that stay until the teardown has finished.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Keep []Keep `json:"keep,omitempty"`

	// recordTTL is how long a Termination is kept once it has finished. Defaults to 24h.
	// +kubebuilder:default="24h"
	// +optional
	RecordTTL Duration `json:"recordTTL,omitempty"`
}

// Target selects objects of one kind in one namespace.
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.selector)",message="set exactly one of name and selector"
type Target struct {
	// apiVersion of the objects, such as apps/v1.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	APIVersion string `json:"apiVersion"`

	// kind is an apps or batch workload, Service, or one that the chart's extraKinds grants.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Kind string `json:"kind"`

	// namespace defaults to the policy's. A policy kept in another namespace
	// still works when the target's whole namespace is deleted.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// name selects one object.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Name string `json:"name,omitempty"`

	// selector selects objects by their labels. It must not be empty.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// ReasonEmptySelector is a reason of [ConditionReady]: a stored policy has an empty selector, which selects nothing.
const ReasonEmptySelector = "EmptySelector"

// TeardownPolicyStatus says whether the policy is in force.
type TeardownPolicyStatus struct {
	// conditions holds Ready, which is true once every target has its finalizer.
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// targets counts the objects that the policy selects and that have Postlude's finalizer.
	// +optional
	Targets int32 `json:"targets"`
}

// TeardownPolicyList is a list of TeardownPolicy.
// +kubebuilder:object:root=true
type TeardownPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TeardownPolicy `json:"items"`
}
