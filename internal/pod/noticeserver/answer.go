package noticeserver

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

// Answer tells a container why it is being stopped. If the API server is too slow
// for the reason to be stored and checked before the agent stops waiting, the reason is Unknown.
func (s *Server) Answer(ctx context.Context, ref podrecord.Ref, question plan.Question) (plan.Answer, error) {
	wait := cmp.Or(question.Wait, timing.NoticeWait)
	due, cancel := context.WithTimeout(ctx, max(wait-timing.ReplyMargin, wait/2))
	defer cancel()
	pod, rec, err := s.fromCache(ctx, ref, question.Container)
	if err != nil {
		return plan.Answer{}, err
	}
	certain := true
	if rec == nil {
		b, err := s.resolve(ctx, ref, question.Container, s.Clock.Now().Add(min(timing.EvidenceWait, wait/2)))
		if err != nil {
			return plan.Answer{}, err
		}
		pod = b.Pod
		if rec, certain, err = s.storeNotice(due, ref, question.Container, b); err != nil {
			return plan.Answer{}, err
		}
	}
	if !certain { // The controller writes the same record, and may have been quicker.
		if _, stored, err := s.fromCache(ctx, ref, question.Container); err == nil && stored != nil {
			rec, certain = stored, true
		}
	}
	var sequence needs.Sequence
	// Without the policy, the agent goes by the needs in its plan.
	if spec, err := s.Resolver.Spec(due, rec); err == nil && spec != nil {
		sequence = podrecord.Sequence(rec, *spec, pod)
	}
	answer := s.answerFrom(ctx, rec, pod)
	answer.Needs = needsIn(sequence, question.Container)
	if question.Deferred {
		answer.Reported = record.Results(rec)
	}
	answer.Notice.Reason, answer.Notice.Intention = notice.ReasonUnknown, notice.IntentionUnknown
	if certain {
		answer.Notice.Reason, answer.Notice.Intention = s.recheckNotice(due, rec, pod, sequence, question)
	}
	answer.Needed = neededIn(sequence, question.Container, answer.Notice)
	return answer, nil
}

func (s *Server) answerFrom(ctx context.Context, rec *v1alpha1.Termination, pod *corev1.Pod) plan.Answer {
	answer := plan.Answer{Version: plan.Version, Notice: record.Notice(rec, nil), Grace: podrecord.Grace(rec)}
	if pod != nil {
		if rec.Spec.Container == "" {
			podrecord.NoteExits(rec, pod)
		}
		answer.Notice, answer.Running = record.Notice(rec, pod), kube.Running(pod)
	}
	answer.Notice.Actions = slices.DeleteFunc(record.Results(rec), func(a notice.Action) bool { return a.Stage != string(v1alpha1.StagePrepare) })
	// Without the node the agent waits in the foreground, which is safe on every runtime.
	if node, err := kubeclient.Find[corev1.Node](ctx, s.Cached, "", rec.Spec.NodeName); err == nil {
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
