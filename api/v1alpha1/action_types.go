package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Stage is the part of a termination that an action belongs to.
// +kubebuilder:validation:Enum=Step;Stop;Defer;Cleanup;Before;After
type Stage string

// The stages.
const (
	StageStep    Stage = "Step"
	StageStop    Stage = "Stop"
	StageDefer   Stage = "Defer"
	StageCleanup Stage = "Cleanup"
	StageBefore  Stage = "Before"
	StageAfter   Stage = "After"
)

// Result is how far an action has come.
// +kubebuilder:validation:Enum=Pending;Running;Succeeded;Failed;TimedOut;Skipped;Unknown
type Result string

// The results.
const (
	ResultPending   Result = "Pending"
	ResultRunning   Result = "Running"
	ResultSucceeded Result = "Succeeded"
	ResultFailed    Result = "Failed"
	ResultTimedOut  Result = "TimedOut"
	ResultSkipped   Result = "Skipped"
	// ResultUnknown means that the pod never reported how the action ended.
	ResultUnknown Result = "Unknown"
)

// Open reports whether the action has yet to end.
func (r Result) Open() bool { return r == ResultPending || r == ResultRunning }

// Bad reports whether the action failed or timed out.
func (r Result) Bad() bool { return r == ResultFailed || r == ResultTimedOut }

// Action is the state of one step, stop, deferred container or hook.
type Action struct {
	// name is the action's name in the policy. A container's own hook is
	// named preStop, and the request to stop is named stop.
	Name string `json:"name"`
	// stage is Step, Stop, Defer, Cleanup, Before or After.
	Stage Stage `json:"stage"`
	// result is Pending, Running, Succeeded, Failed, TimedOut, Skipped, or Unknown if it was never reported.
	Result Result `json:"result"`
	// container is where an action inside the pod ran.
	// +optional
	Container string `json:"container,omitempty"`
	// nodeName is the node that a hook was pinned to.
	// +optional
	NodeName string `json:"nodeName,omitempty"`
	// startedAt is when the first attempt began.
	// +optional
	StartedAt *metav1.MicroTime `json:"startedAt,omitempty"`
	// finishedAt is when the action ended.
	// +optional
	FinishedAt *metav1.MicroTime `json:"finishedAt,omitempty"`
	// attempts counts how often it was started.
	// +optional
	Attempts int32 `json:"attempts,omitempty"`
	// exitCode of the latest attempt's command.
	// +optional
	ExitCode *int32 `json:"exitCode,omitempty"`
	// output is the last 2 KiB that the latest attempt printed or answered.
	// +optional
	Output string `json:"output,omitempty"`
	// message says why it failed or was skipped, or what it waited for.
	// +optional
	Message string `json:"message,omitempty"`

	// failures counts the attempts of a hook that used up one of its retries.
	// +optional
	Failures int32 `json:"failures,omitempty"`
	// deadline is when a running hook times out. Time spent queueing for a Job,
	// or waiting for Postlude to come back, moves it.
	// +optional
	Deadline *metav1.MicroTime `json:"deadline,omitempty"`
	// nextAttemptAt is set while a hook waits between two attempts.
	// +optional
	NextAttemptAt *metav1.MicroTime `json:"nextAttemptAt,omitempty"`
	// job is the Job of the attempt under way, in the policy's namespace.
	// +optional
	Job string `json:"job,omitempty"`
	// retry is the value that the annotation postlude.dev/retry had when the hook
	// failed. Another value runs a held hook again.
	// +optional
	Retry string `json:"retry,omitempty"`
}

// NodeProgress sums up one EachNode hook. The record's actions list the nodes
// that it is working on, its first 100 failures and its first 20 other results.
type NodeProgress struct {
	// name is the hook's name in the policy.
	Name string `json:"name"`
	// stage is Before or After.
	Stage Stage `json:"stage"`
	// total counts the nodes that the target's pods have run on.
	Total int32 `json:"total"`
	// succeeded counts the nodes where the hook succeeded.
	// +optional
	Succeeded int32 `json:"succeeded"`
	// failed counts the nodes where it failed or timed out. They are not cleaned.
	// +optional
	Failed int32 `json:"failed"`
	// skipped counts the nodes where it could not run. They are not cleaned.
	// +optional
	Skipped int32 `json:"skipped"`
	// endedSet has one bit for each node that has a result. It is for Postlude's own use.
	// +optional
	EndedSet []byte `json:"endedSet,omitempty"`
	// failedSet has one bit for each node that failed. It is for Postlude's own use.
	// +optional
	FailedSet []byte `json:"failedSet,omitempty"`
	// retry is the value that the annotation postlude.dev/retry had when the last node ended.
	// +optional
	Retry string `json:"retry,omitempty"`
}
