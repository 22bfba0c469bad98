package driver

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/notice"
)

// Task is one hook of one termination, on one node if it is pinned.
type Task struct {
	Hook v1alpha1.Hook
	Node string
	// Wait is set if the hook is neither a Job nor a call.
	Wait Wait

	// The other fields are those of the engine's Run.
	Record      *v1alpha1.Termination
	Stage       v1alpha1.Stage
	Sequence    needs.Sequence
	Namespace   string
	Notice      notice.Notice
	Pod         *corev1.Pod
	Wake        func()
	GoesForGood func(context.Context, *corev1.Pod) (bool, error)
}

// Wait says what a hook still waits for, or returns "" once the wait is over.
type Wait func(context.Context) (awaited string, err error)

// IsPlaced reports whether the hook is a Job with this placement.
func IsPlaced(h v1alpha1.Hook, placement v1alpha1.Placement) bool {
	return h.Job != nil && h.Job.Placement == placement
}

// RunsElsewhere reports whether the hook runs in a cluster policy's hookNamespace, for a pod of another.
func (t Task) RunsElsewhere() bool {
	callsPod := t.Hook.HTTP != nil && t.Hook.HTTP.Pod != nil
	spec := t.Record.Spec
	return spec.PolicyRef.Kind == v1alpha1.KindClusterTerminationPolicy && t.Namespace != spec.Subject.Namespace && t.Wait == nil && !callsPod
}

// Digest returns an id that differs between tasks, and is the same for all attempts of one.
func (t Task) Digest() string {
	parts := []string{t.Notice.ID, string(t.Record.Spec.PolicyRef.UID), string(t.Stage), t.Hook.Name, t.Node}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}

// AttemptName names one attempt. It is short enough for a Job, whose pods' names begin with it.
func (t Task) AttemptName(attempt int32) string {
	name := t.Hook.Name
	return fmt.Sprintf("%s-%s-%d", strings.TrimRight(name[:min(len(name), 36)], "-"), t.Digest(), attempt)
}

// InSequence returns the hook as an action of its policy.
func (t Task) InSequence() needs.Action {
	action := needs.OfHook(t.Stage, t.Hook)
	action.Work = t.Wait == nil
	return action
}

// NoticeWithResults returns the notice with the results of the actions before this one.
func (t Task) NoticeWithResults() notice.Notice {
	return t.Sequence.NoticeFor(t.InSequence(), t.Notice, t.Record)
}

// NoticeFor returns the notice that the action's attempt gets.
func (t Task) NoticeFor(a *v1alpha1.Action) notice.Notice {
	n := t.NoticeWithResults()
	n.Deadline = a.Deadline.UTC().Truncate(time.Second)
	if IsPlaced(t.Hook, v1alpha1.EachNode) {
		n.Node = t.Node
	}
	return n
}

func (t Task) String() string {
	name := fmt.Sprintf("hook %q", t.Hook.Name)
	if t.Stage == v1alpha1.StageUndo {
		name = "the undo of " + name
	}
	if t.Node != "" {
		name += " on node " + t.Node
	}
	return name
}

// RunKey identifies one subject's termination under one policy.
type RunKey struct{ Subject, Policy types.UID }

// RunKeyOf returns the key of a record.
func RunKeyOf(rec *v1alpha1.Termination) RunKey {
	return RunKey{rec.Spec.Subject.UID, rec.Spec.PolicyRef.UID}
}

// ActionKey identifies an action within its record.
type ActionKey struct {
	Stage      v1alpha1.Stage
	Name, Node string
}

// ActionKeyOf returns the key of an action.
func ActionKeyOf(a *v1alpha1.Action) ActionKey { return ActionKey{a.Stage, a.Name, a.NodeName} }
