// Package hook is the engine that runs the hooks of both kinds of policy. What differs
// between types of hook is behind [driver.Driver], in packages job, httpcall and await.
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
// changes (see [job.SubjectOf]), or after progress.RecheckIn.
//
// To give hooks up, it calls [Skip], [Miss] or [Abandon] and then
// [Runner.AwaitStopped] in place of Advance. Either way it frees the subject only
// once progress.Done, since until then a hook's pod may be running.
package hook

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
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
	// Doubt, if set, says why it is not safe to run the stage. Every hook treats it like a need that has failed.
	Doubt string
	// Withdrawn, if set, says why a hook that matches its notice is no longer wanted, or returns "".
	Withdrawn func(needs.Action) string
	// Namespace is where Jobs run and Services are looked up. It must come from the policy too.
	Namespace string
	// Notice is the notice for the hooks. Each gets its own deadline and earlier actions.
	Notice notice.Notice
	// Pod is the subject, if that is a pod and is still known, for podVolumes.
	Pod *corev1.Pod
	// GoesForGood reports whether another pod, which has been deleted, will have no successor. Cleanup must set it.
	GoesForGood func(context.Context, *corev1.Pod) (bool, error)
	// Nodes is what EachNode works on, in the order in which they were stored.
	Nodes []string
	// Gate, if set, is asked before each attempt, with the hook's name and the node that it is pinned to, or "".
	Gate func(hook, node string) Gate
	// Waits holds, by name, what each hook that is neither a Job nor a call waits for.
	Waits map[string]driver.Wait
	// Retry is the value of the subject's retry annotation.
	Retry string
	// Wake asks for another Advance. It is called from other goroutines and must not block.
	Wake func()
	// Save stores Record as it now stands, with what is about to be waited for. It
	// must fail if the stored record has changed. Where the attempt is a call that may be
	// sent again, it may keep Record in memory instead, and pass that to the next Advance.
	Save func(context.Context, Progress) error
}

// Gate keeps a hook from starting. The zero value lets it start.
type Gate struct {
	// Why says what is in the way.
	Why string
	// Until is when the hook stops waiting and has timed out.
	Until time.Time
	// Patient makes the hook wait however long it takes. The caller sees to the next Advance.
	Patient bool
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

func (r *Run) taskFor(h v1alpha1.Hook, node string) driver.Task {
	return driver.Task{
		Hook: h, Node: node, Wait: r.Waits[h.Name],
		Record: r.Record, Stage: r.Stage, Sequence: r.Sequence, Namespace: r.Namespace, Notice: r.Notice, Pod: r.Pod, Wake: r.Wake,
		GoesForGood: r.GoesForGood,
	}
}

func (r *Run) gate(t driver.Task) Gate {
	if r.Gate == nil {
		return Gate{}
	}
	return r.Gate(t.Hook.Name, t.Node)
}
