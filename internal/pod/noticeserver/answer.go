package noticeserver

import (
	"cmp"
	"context"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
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
	// replyMargin is how long before the agent stops waiting it is answered at the latest.
	replyMargin = 250 * time.Millisecond
	// nodePatience is how long it waits for the live node, which only tells more than the cached one just after a change.
	nodePatience = 250 * time.Millisecond
)

var errForgotten = refusal{http.StatusGone, "the token's pod is gone and has no record"}

// Answer implements [Backend].
func (d *Server) Answer(ctx context.Context, ref podrecord.Ref, question plan.Question) (plan.Answer, error) {
	wait := cmp.Or(question.Wait, timing.NoticeWait)
	due, cancel := context.WithTimeout(ctx, max(wait-replyMargin, wait/2))
	defer cancel()
	certain := true
	pod, rec, err := d.recall(ctx, ref, question.Container)
	if err == nil && rec == nil {
		var b podrecord.Beginning
		if b, err = d.decide(ctx, ref, question.Container, d.Clock.Now().Add(min(maxPatience, wait/2))); err == nil {
			pod = b.Pod
			rec, certain, err = d.tell(due, ref, question.Container, b)
		}
	}
	if err != nil {
		return plan.Answer{}, err
	}
	var sequence needs.Sequence
	// Without the policy, the agent goes by the needs in its plan.
	if spec, err := d.Resolver.Spec(due, rec); err == nil && spec != nil {
		sequence = podrecord.Sequence(rec, *spec, pod)
	}
	answer := d.answerFrom(ctx, rec, pod)
	answer.Needs = needsIn(sequence, question.Container)
	if told := &answer.Notice; certain {
		told.Reason, told.Intention = d.lookAgain(due, rec, pod, sequence, question)
	} else {
		told.Reason, told.Intention = notice.ReasonUnknown, notice.IntentionUnknown
	}
	answer.Needed = neededIn(sequence, question.Container, answer.Notice)
	return answer, nil
}

func (d *Server) answerFrom(ctx context.Context, rec *v1alpha1.Termination, pod *corev1.Pod) plan.Answer {
	answer := plan.Answer{Version: plan.Version, Notice: record.Notice(rec, nil), Grace: podrecord.Grace(rec)}
	if pod != nil {
		if rec.Spec.Container == "" {
			podrecord.NoteExits(rec, pod)
		}
		answer.Notice, answer.Running = record.Notice(rec, pod), kube.Running(pod)
	}
	// Without the node the agent waits in the foreground, which is safe on every runtime.
	if node, err := kubeclient.Find[corev1.Node](ctx, d.Cached, "", rec.Spec.NodeName); err == nil {
		answer.Runtime = kube.Runtime(node)
	}
	return answer
}

// needsIn returns what each action of one container needs.
func needsIn(sequence needs.Sequence, container string) map[string][]plan.Need {
	byName := map[string][]plan.Need{}
	for _, action := range sequence {
		if action.Container == container && action.Work {
			byName[action.Name] = sequence.Needs(action)
		}
	}
	return byName
}

// neededIn names the steps of one container that a later action needs under the notice.
func neededIn(sequence needs.Sequence, container string, told notice.Notice) []string {
	var names []string
	for _, action := range sequence {
		if action.Stage == v1alpha1.StageStep && action.Container == container && sequence.Needed(action, told) {
			names = append(names, action.Name)
		}
	}
	return names
}

// recall returns a deleted pod and its record if that has the reason already, and otherwise nil.
// It reads only caches: in a drain, the API server may need longer than the agent waits.
func (d *Server) recall(ctx context.Context, ref podrecord.Ref, container string) (*corev1.Pod, *v1alpha1.Termination, error) {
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

// decide waits until the given time for a better answer than Unknown. Its Pod is nil for a pod that went long ago.
func (d *Server) decide(ctx context.Context, ref podrecord.Ref, container string, until time.Time) (podrecord.Beginning, error) {
	hurried := d.Resolver
	hurried.Evidence.LiveNodeTimeout = nodePatience
	for {
		pod, err := d.find(ctx, ref)
		if err != nil || pod == nil {
			return podrecord.Beginning{Verdict: reason.Verdict{PodEnds: true}}, err
		}
		if err := checkContainer(pod, container); err != nil {
			return podrecord.Beginning{}, err
		}
		b, err := hurried.Decide(ctx, pod, container)
		if err != nil || b.Verdict.PodEnds || b.Verdict.Reason != notice.ReasonUnknown || until.Sub(d.Clock.Now()) < patienceStep {
			return b, err
		}
		select {
		case <-ctx.Done():
			return b, ctx.Err()
		case <-d.Clock.After(patienceStep):
		}
	}
}

// tell returns the record that holds the notice. A notice that is stored already stands.
// If ctx ends before a new one is stored, it is not certain, since another writer may come first with another.
func (d *Server) tell(ctx context.Context, ref podrecord.Ref, container string, b podrecord.Beginning) (rec *v1alpha1.Termination, certain bool, err error) {
	if !b.Verdict.PodEnds {
		// The event that told an earlier container of the pod's end may have aged since.
		if whole, err := d.Records.Open(ctx, podrecord.Blank(ref, "")); err != nil {
			return nil, false, err
		} else if whole.Exists() && b.Verdict.Reason == notice.ReasonUnknown {
			return whole.Record, true, nil
		}
	}
	id := string(ref.UID)
	if b.Verdict.PodEnds {
		container = ""
	} else {
		id = podrecord.RestartID(b.Pod, container)
	}
	if b.Verdict.PodEnds && b.Verdict.Reason == notice.ReasonUnknown {
		// Nothing contradicts Unknown, so the write is not worth the steps' time.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, replyMargin)
		defer cancel()
	}
	return d.updateWithin(ctx, podrecord.Blank(ref, container), func(draft *store.Draft) (save bool, err error) {
		switch {
		case b.Pod == nil && !draft.Exists():
			return false, errForgotten
		case b.Pod == nil:
			return false, nil
		case draft.Exists() && draft.Record.Status.Notice.ID == id:
			podrecord.Refine(draft.Record, b.Verdict)
		default:
			err = d.Resolver.Begin(context.WithoutCancel(ctx), draft, b)
		}
		// A stamp gives every reader the same notice, so the hook need not wait for a write.
		return (b.Stamp == nil || b.Stamp.Reason != b.Verdict.Reason) && recorded(b.Pod), err
	})
}
