package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Stage is the part of a termination that an action belongs to.
// +kubebuilder:validation:Enum=Prepare;Undo;Step;Stop;Defer;Cleanup;Before;After
type Stage string

// The stages.
const (
	StagePrepare Stage = "Prepare"
	StageUndo    Stage = "Undo"
	StageStep    Stage = "Step"
	StageStop    Stage = "Stop"
	StageDefer   Stage = "Defer"
	StageCleanup Stage = "Cleanup"
	StageBefore  Stage = "Before"
	StageAfter   Stage = "After"
)

// Result is how far an action has come.
// +kubebuilder:validation:Enum=Pending;Running;Succeeded;Failed;TimedOut;Missed;Cancelled;Skipped;Unknown
type Result string

// The results.
const (
	ResultPending   Result = "Pending"
	ResultRunning   Result = "Running"
	ResultSucceeded Result = "Succeeded"
	ResultFailed    Result = "Failed"
	ResultTimedOut  Result = "TimedOut"
	// ResultMissed means that the action matched the notice and could not run.
	ResultMissed Result = "Missed"
	// ResultCancelled means that a hook or a deferred container had begun and was stopped, because it was no longer wanted.
	ResultCancelled Result = "Cancelled"
	// ResultSkipped means that the action rightly did not run.
	ResultSkipped Result = "Skipped"
	// ResultUnknown means that the pod never reported how the action ended.
	ResultUnknown Result = "Unknown"
)

// Open reports whether the action has yet to end.
func (r Result) Open() bool { return r == ResultPending || r == ResultRunning }

// Bad reports whether the action failed, timed out or was missed.
func (r Result) Bad() bool { return r == ResultFailed || r == ResultTimedOut || r == ResultMissed }

// InPod reports whether the stage's actions run inside the pod. The others are hooks.
func (s Stage) InPod() bool { return s == StageStep || s == StageStop || s == StageDefer }

// FailsRecord reports whether the action keeps its record from succeeding.
func (a Action) FailsRecord() bool { return a.Result.Bad() || (a.Owed && a.Result == ResultUnknown) }

// Action is the state of one step, stop, deferred container or hook.
type Action struct {
	// name is the action's name in the policy. A container's own preStop hook is
	// named preStop, and the request to stop is named stop.
	Name string `json:"name"`
	// stage is Prepare, Undo, Step, Stop, Defer, Cleanup, Before or After.
	Stage Stage `json:"stage"`
	// result is Pending, Running, Succeeded, Failed, TimedOut, Missed, Cancelled, Skipped, or Unknown if it was never reported.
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
	// message says why it failed or did not run, or what it waited for.
	// +optional
	Message string `json:"message,omitempty"`
	// owed is set on a guarded step or deferred container that matches the
	// notice. Any result but Succeeded then fails the record.
	// +optional
	Owed bool `json:"owed,omitempty"`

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
	// job is the Job of the latest attempt, in the policy's namespace, for as long as its pod may run.
	// +optional
	Job string `json:"job,omitempty"`
	// holds is set while the hook holds its subject until a person retries or releases it.
	// +optional
	Holds bool `json:"holds,omitempty"`
	// retry is the value that the annotation postlude.dev/retry had when the hook
	// failed. Another value runs a hook that holds its subject again.
	// +optional
	Retry string `json:"retry,omitempty"`
	// needsIgnored is set once a person has asked for the hook to run whatever it needs.
	// +optional
	NeedsIgnored bool `json:"needsIgnored,omitempty"`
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
	// failed counts the nodes where it failed, timed out or was missed. They are not cleaned.
	// +optional
	Failed int32 `json:"failed"`
	// skipped counts the nodes where it was skipped or cancelled. They are not cleaned.
	// +optional
	Skipped int32 `json:"skipped"`
	// endedNodes names the nodes whose result stands, until the hook is over.
	// A name of more than 63 characters is replaced by a digest.
	// +listType=atomic
	// +optional
	EndedNodes []string `json:"endedNodes,omitempty"`
	// failedNodes names, in the same way, the nodes that a retry runs again.
	// +listType=atomic
	// +optional
	FailedNodes []string `json:"failedNodes,omitempty"`
	// endedSet is an earlier form of endedNodes, which Postlude converts when it reads one.
	// +optional
	EndedSet []byte `json:"endedSet,omitempty"`
	// failedSet is an earlier form of failedNodes.
	// +optional
	FailedSet []byte `json:"failedSet,omitempty"`
	// retry is the value that the annotation postlude.dev/retry had when the last node ended.
	// +optional
	Retry string `json:"retry,omitempty"`
}
