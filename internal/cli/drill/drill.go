// Package drill keeps a request to a pod in flight, and evaluates how the pod stopped.
package drill

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
)

// exitKilled is the exit code of a process that got SIGKILL.
const exitKilled = 137

// Observed is the input of [Evaluate].
type Observed struct {
	// Before is the pod as it ran, and After its last state.
	Before, After *corev1.Pod
	Deleted       time.Time
	// Record is nil for a pod without a policy, and Answer where no request was sent.
	Record *v1alpha1.Termination
	Answer *Answer
}

// Result is a drill's verdict.
type Result struct {
	Namespace   string                     `json:"namespace"`
	Pod         string                     `json:"pod"`
	Passed      bool                       `json:"passed"`
	Faults      []string                   `json:"faults,omitempty"`
	DeletedAt   time.Time                  `json:"deletedAt"`
	GracePeriod v1alpha1.Duration          `json:"gracePeriod"`
	Containers  []v1alpha1.ContainerResult `json:"containers"`
	Request     *Answer                    `json:"request,omitempty"`
	Record      *v1alpha1.Termination      `json:"record,omitempty"`
}

// Evaluate passes a drill only where every exit was seen, none was a kill, no action failed or was missed, and the request was not lost.
func Evaluate(observed Observed) Result {
	r := Result{Namespace: observed.Before.Namespace, Pod: observed.Before.Name, DeletedAt: observed.Deleted, Request: observed.Answer, Record: observed.Record,
		GracePeriod: v1alpha1.Duration(kube.Grace(&observed.Before.Spec).String())}
	for _, name := range kube.Running(observed.Before) {
		c := exitOf(name, observed)
		r.Containers = append(r.Containers, c)
		if c.Killed {
			r.Faults = append(r.Faults, fmt.Sprintf("container %s was killed", name))
		} else if c.ExitCode == nil {
			r.Faults = append(r.Faults, fmt.Sprintf("the exit of container %s was not seen", name))
		}
	}
	if observed.Record != nil {
		for _, a := range observed.Record.Status.Actions {
			// A stop that timed out is reported as the kill that it ended in.
			if a.FailsRecord() && (a.Stage != v1alpha1.StageStop || a.Result != v1alpha1.ResultTimedOut || len(r.Faults) == 0) {
				r.Faults = append(r.Faults, fmt.Sprintf("action %s has the result %s", a.Name, a.Result))
			}
		}
	}
	if observed.Answer != nil && observed.Answer.Lost() {
		r.Faults = append(r.Faults, "the request "+observed.Answer.String())
	}
	r.Passed = len(r.Faults) == 0
	return r
}

// exitOf prefers the record, which also knows of a kill by the supervisor.
func exitOf(name string, observed Observed) v1alpha1.ContainerResult {
	c := v1alpha1.ContainerResult{Name: name}
	if observed.Record != nil {
		recorded := observed.Record.Status.Containers
		if i := slices.IndexFunc(recorded, func(c v1alpha1.ContainerResult) bool { return c.Name == name }); i >= 0 {
			c = recorded[i]
		}
	}
	// The kubelet makes up an exit code of 137 for a container that it has lost track of.
	if status := kube.Status(observed.After, name); c.ExitCode == nil && status != nil && status.State.Terminated != nil && status.State.Terminated.Reason != "ContainerStatusUnknown" {
		exit := status.State.Terminated
		c.ExitCode, c.FinishedAt, c.Killed = &exit.ExitCode, record.Second(exit.FinishedAt.Time), c.Killed || exit.ExitCode == exitKilled
	}
	return c
}
