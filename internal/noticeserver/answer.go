package noticeserver

import (
	"context"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cause"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/plan"
	"postlude.dev/postlude/internal/podrecord"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/notice"
)

// A stop that the kubelet begins by itself shows in an event or in the pod's
// status at about the moment that the hook starts. These pace the wait for it.
const (
	maxPatience  = time.Second
	patienceStep = 100 * time.Millisecond
)

// A hook that is kept waiting by a busy API server is told Unknown.
const (
	// writePatience is how long an answer waits for its record to be stored.
	writePatience = 500 * time.Millisecond
	// nodePatience is how long it waits for the live node, which only tells more than the cached one just after a change.
	nodePatience = 250 * time.Millisecond
)

var errForgotten = refusal{http.StatusGone, "the token's pod is gone and has no record"}

// Answer implements [Backend].
func (d *Desk) Answer(ctx context.Context, ref podrecord.Ref, question plan.Question) (plan.Answer, error) {
	pod, rec, err := d.recall(ctx, ref, question.Container)
	if err == nil && rec == nil {
		pod, rec, err = d.findOut(ctx, ref, question)
	}
	if err != nil {
		return plan.Answer{}, err
	}
	answer := plan.Answer{Version: plan.Version, Notice: record.Notice(rec, nil), Grace: podrecord.Grace(rec)}
	if pod != nil {
		if rec.Spec.Container == "" {
			podrecord.NoteExits(rec, pod)
		}
		answer.Notice, answer.Running = record.Notice(rec, pod), kube.Running(pod)
	}
	// Without the node the agent waits in the foreground, which is safe on every runtime.
	if node, err := kube.Find[corev1.Node](ctx, d.Cached, "", rec.Spec.NodeName); err == nil {
		answer.Runtime = kube.Runtime(node)
	}
	return answer, nil
}

// recall returns a deleted pod and its record if that has the reason already, and otherwise nil.
// It reads only caches: in a drain, the API server may need longer than the agent waits.
func (d *Desk) recall(ctx context.Context, ref podrecord.Ref, container string) (*corev1.Pod, *v1alpha1.Termination, error) {
	seen := d.Pods.Get(ref.UID)
	if seen.Gone() || seen.Pod.DeletionTimestamp == nil {
		return nil, nil, nil
	}
	draft, err := d.Records.Open(ctx, podrecord.Blank(ref, ""))
	if err != nil || !draft.Exists() || podrecord.IsUnknown(draft.Record) {
		return nil, nil, err
	}
	return seen.Pod, draft.Record, checkContainer(seen.Pod, container)
}

// findOut decides the notice and records it. The pod is nil if it went long ago.
func (d *Desk) findOut(ctx context.Context, ref podrecord.Ref, question plan.Question) (*corev1.Pod, *v1alpha1.Termination, error) {
	patience, forWrite := maxPatience, writePatience
	if question.Wait > 0 {
		patience, forWrite = min(patience, question.Wait/2), min(forWrite, question.Wait/4)
	}
	until := time.Now().Add(patience)
	b, err := d.decide(ctx, ref, question.Container, until)
	if err != nil {
		return nil, nil, err
	}
	if b.Verdict.PodEnds { // The report of a restart needs its record, whereas this one can begin it.
		forWrite = min(forWrite, time.Until(until))
	}
	rec, err := d.tell(ctx, ref, question.Container, b, forWrite)
	return b.Pod, rec, err
}

// decide waits until the given time for a better answer than Unknown. Its Pod is nil for a pod that went long ago.
func (d *Desk) decide(ctx context.Context, ref podrecord.Ref, container string, until time.Time) (podrecord.Beginning, error) {
	hurried := d.Teller
	hurried.Evidence.NodePatience = nodePatience
	for {
		pod, err := d.find(ctx, ref)
		if err != nil || pod == nil {
			return podrecord.Beginning{Verdict: cause.Verdict{PodEnds: true}}, err
		}
		if err := checkContainer(pod, container); err != nil {
			return podrecord.Beginning{}, err
		}
		b, err := hurried.Decide(ctx, pod, container)
		if err != nil || b.Verdict.PodEnds || b.Verdict.Reason != notice.ReasonUnknown || time.Until(until) < patienceStep {
			return b, err
		}
		select {
		case <-ctx.Done():
			return b, ctx.Err()
		case <-time.After(patienceStep):
		}
	}
}

// tell returns the record that holds the notice. A notice that is stored already stands.
func (d *Desk) tell(ctx context.Context, ref podrecord.Ref, container string, b podrecord.Beginning, patience time.Duration) (*v1alpha1.Termination, error) {
	if !b.Verdict.PodEnds {
		// The event that told an earlier container of the pod's end may have aged since.
		if whole, err := d.Records.Open(ctx, podrecord.Blank(ref, "")); err != nil {
			return nil, err
		} else if whole.Exists() && b.Verdict.Reason == notice.ReasonUnknown {
			return whole.Record, nil
		}
	}
	id := string(ref.UID)
	if b.Verdict.PodEnds {
		container = ""
	} else {
		id = podrecord.RestartID(b.Pod, container)
	}
	return d.updateWithin(ctx, patience, podrecord.Blank(ref, container), func(draft *store.Draft) (save bool, err error) {
		switch {
		case b.Pod == nil && !draft.Exists():
			return false, errForgotten
		case b.Pod == nil:
			return false, nil
		case draft.Exists() && draft.Record.Status.Notice.ID == id:
			podrecord.Refine(draft.Record, b.Verdict)
		default:
			err = d.Teller.Begin(ctx, draft, b)
		}
		// A stamp gives every reader the same notice, so the hook need not wait for a write.
		return (b.Stamp == nil || b.Stamp.Reason != b.Verdict.Reason) && recorded(b.Pod), err
	})
}
