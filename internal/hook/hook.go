// Package hook runs the job and http hooks of both kinds of policy.
//
// A hook's state lives in its subject's record. An attempt is stored there
// before it is started, so a crash loses none, and its Job's name follows from
// it, so a crash starts none twice. A controller drives the engine like this:
//
//	if hook.Retry(record, sequence, subject) { ... pin the policy as it is now ... }
//	progress, err := runner.Advance(ctx, run) // may call run.Save
//	... save the record ...
//	err = runner.Sweep(ctx, record)
//
// and comes back when run.Wake is called, when one of the subject's Jobs
// changes (see [SubjectOf]), or after progress.RecheckIn.
//
// To give hooks up, it calls [Skip], [Miss] or [Abandon] and then
// [Runner.AwaitStopped] in place of Advance. Either way it frees the subject only
// once progress.Done, since until then a hook's pod may be running.
package hook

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

// Run is one stage of one termination.
type Run struct {
	// Record is as stored, or new and unsaved. Its actions are updated in place.
	Record *v1alpha1.Termination
	Stage  v1alpha1.Stage
	// Hooks run in order. They must come from a policy, never from the record.
	Hooks []v1alpha1.Hook
	// Sequence is all of the policy's actions, for the hooks' needs.
	Sequence needs.Sequence
	// Doubt, if set, says why it is not safe to run the stage. It counts as a need of every hook that has failed.
	Doubt string
	// Withdrawn, if set, says why a hook that matches its notice is no longer wanted, or returns "".
	Withdrawn func(needs.Action) string
	// Namespace is the policy's. Jobs run and Services are looked up there.
	Namespace string
	// Notice is what hooks are told. Each gets its own deadline and earlier actions.
	Notice notice.Notice
	// Pod is the subject, if that is a pod and is still known, for podVolumes.
	Pod *corev1.Pod
	// Nodes is what EachNode works on, in the order in which they were stored.
	Nodes []string
	// Gate, if set, is asked before each attempt, with the node under EachNode and otherwise "".
	Gate func(node string) Gate
	// Retry is the value of the subject's retry annotation.
	Retry string
	// Wake asks for another Advance. It is called from other goroutines and must not block.
	Wake func()
	// Save stores Record as it now stands, with what is about to be waited for. It
	// must fail if the stored record has changed.
	Save func(context.Context, Progress) error
}

// Gate keeps a hook from starting. The zero value lets it start.
type Gate struct {
	// Why says what is in the way.
	Why string
	// Until is when the hook stops waiting and has timed out.
	Until time.Time
}

// Progress says how far a stage has come.
type Progress struct {
	// Done means that every hook has ended, none may still be running, and none holds the subject.
	Done bool
	// Held means that a hook with onFailure: Hold has failed or was missed.
	Held bool
	// Waiting says what for, unless Done.
	Waiting string
	// Until is when that wait is given up. It is zero when held or queueing.
	Until time.Time
	// RecheckIn is when to call Advance again if nothing else happens. Zero means never.
	RecheckIn time.Duration
}

// runKey identifies one subject's termination under one policy.
type runKey struct{ subject, policy types.UID }

func keyOf(rec *v1alpha1.Termination) runKey {
	return runKey{rec.Spec.Subject.UID, rec.Spec.PolicyRef.UID}
}

// actionKey identifies an action within its record.
type actionKey struct {
	stage      v1alpha1.Stage
	name, node string
}

func actionKeyOf(a *v1alpha1.Action) actionKey { return actionKey{a.Stage, a.Name, a.NodeName} }

// task is one hook, on one node if it is pinned.
type task struct {
	*Run
	hook v1alpha1.Hook
	node string
}

func (t task) placed(placement v1alpha1.Placement) bool { return isPlaced(t.hook, placement) }

func isPlaced(h v1alpha1.Hook, placement v1alpha1.Placement) bool {
	return h.Job != nil && h.Job.Placement == placement
}

// UsesEachNode reports whether any of the hooks needs [Run.Nodes].
func UsesEachNode(hooks []v1alpha1.Hook) bool {
	for _, h := range hooks {
		if isPlaced(h, v1alpha1.EachNode) {
			return true
		}
	}
	return false
}

// digest differs between tasks, and is the same for all attempts of one.
func (t task) digest() string {
	parts := []string{t.Notice.ID, string(t.Record.Spec.PolicyRef.UID), string(t.Stage), t.hook.Name, t.node}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}

// jobName stays short enough for the names of the Job's pods to begin with it.
func (t task) jobName(attempt int32) string {
	name := t.hook.Name
	return fmt.Sprintf("%s-%s-%d", strings.TrimRight(name[:min(len(name), 36)], "-"), t.digest(), attempt)
}

// inSequence returns the hook as an action of its policy.
func (t task) inSequence() needs.Action { return needs.OfHook(t.Stage, t.hook) }

// told is the notice with the results of the actions before this one.
func (t task) told() notice.Notice { return t.Sequence.NoticeFor(t.inSequence(), t.Notice, t.Record) }

// noticeFor is the notice as this task's attempt is told it.
func (t task) noticeFor(a *v1alpha1.Action) notice.Notice {
	n := t.told()
	n.Deadline = a.Deadline.UTC().Truncate(time.Second)
	if t.placed(v1alpha1.EachNode) {
		n.Node = t.node
	}
	return n
}

func (t task) gate() Gate {
	if t.Gate == nil {
		return Gate{}
	}
	return t.Gate(t.node)
}

func (t task) String() string {
	if t.node == "" {
		return fmt.Sprintf("hook %q", t.hook.Name)
	}
	return fmt.Sprintf("hook %q on node %s", t.hook.Name, t.node)
}
