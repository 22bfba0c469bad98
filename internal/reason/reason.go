// Package reason decides why a pod is ending and what comes next, as a pure
// function of gathered evidence. Without evidence the answer is Unknown.
package reason

import (
	"fmt"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/notice"
)

// Verdict is the answer for one pod.
type Verdict struct {
	Reason    notice.Reason
	Intention notice.Intention
	Message   string
	Actor     string
	// Evidence says in a sentence how the reason was found.
	Evidence string
	// PodEnds is false where one container is being stopped and, for all that is known, the pod lives on.
	PodEnds bool
	// ProbeGrace is the grace period of a failed probe that has its own.
	ProbeGrace time.Duration
}

// finding is a reason with its evidence. The zero value means that a rule found nothing.
type finding struct {
	reason   notice.Reason
	evidence string
}

func found(reason notice.Reason, evidence string) finding { return finding{reason, evidence} }

func (f finding) ok() bool { return f.reason != "" }

func first(e Evidence, rules ...func(Evidence) finding) finding {
	for _, rule := range rules {
		if f := rule(e); f.ok() {
			return f
		}
	}
	return finding{}
}

// Decide gives the reason, the intention and the evidence for them.
func Decide(e Evidence) Verdict {
	e.Owners = attached(e.Owners)
	deleted := e.Deleter != "" || e.Pod.DeletionTimestamp != nil

	byKubelet := stoppedByKubelet(e)
	if !byKubelet.ok() {
		if f := endedByItself(e); f.ok() {
			return e.verdict(f, "")
		}
	}
	if !deleted && !byKubelet.ok() && !kube.Finished(e.Pod) {
		return containerStop(e)
	}

	// An owner that no longer wants the pod is the reason, whoever removes it.
	f := unwanted(e)
	if why := outdated(e, f); why != "" {
		return Verdict{Reason: notice.ReasonUnknown, Intention: notice.IntentionUnknown, Message: message(e), Evidence: why, PodEnds: true}
	}
	if byKubelet.ok() {
		if !f.ok() {
			f = byKubelet
		}
		return e.verdict(f, "") // A delete that comes now only clears the pod away.
	}
	if !f.ok() && replacedByUs(e) {
		return Verdict{Reason: notice.ReasonUnknown, Intention: notice.IntentionUnknown, Actor: e.Deleter, PodEnds: true,
			Evidence: "Postlude had the pod replaced before it had started, since its node could not give it the agent"}
	}
	if !f.ok() {
		f = first(e, nodeLost, disrupted, ownerBelowTopDeleted, removedByController, deletedByPerson, unexplained)
	}
	return e.verdict(f, e.Deleter)
}

// Unwanted reports whether the pod's owner provably no longer wants this very
// pod, so that it is due for removal even if nobody has deleted it yet.
func Unwanted(e Evidence) bool { return WhyUnwanted(e) != nil }

func (e Evidence) verdict(f finding, actor string) Verdict {
	v := Verdict{Reason: f.reason, Intention: intention(e, f.reason), Actor: actor, Evidence: f.evidence, PodEnds: true}
	// Only for Deletion, so that a forgotten annotation cannot turn a rollout into a removal.
	if asked := notice.Intention(e.Pod.Annotations[v1alpha1.AnnotationIntention]); asked != "" && f.reason == notice.ReasonDeletion {
		if asked.Valid() {
			v.Intention = asked
			v.Evidence += "; the intention is from the pod's annotation"
		} else {
			v.Evidence += fmt.Sprintf("; the annotation %s is ignored, since %q is not one of %v",
				v1alpha1.AnnotationIntention, text.Head(string(asked), 64), notice.Intentions())
		}
	}
	v.Message = message(e)
	return v
}

// message prefers the message given with an owner's delete, which is the more recent.
func message(e Evidence) string {
	text := e.Pod.Annotations[v1alpha1.AnnotationMessage]
	for _, owner := range e.Owners {
		if owner.deleted() && owner.Message != "" {
			text = owner.Message
		}
	}
	return notice.CleanMessage(text)
}

func deletedByPerson(e Evidence) finding {
	if roleOf(e.Deleter) != person {
		return finding{}
	}
	return found(notice.ReasonDeletion, "The pod was deleted by "+e.Deleter)
}

func unexplained(e Evidence) finding {
	switch {
	case e.Deleter != "":
		return found(notice.ReasonUnknown, "The pod was deleted by "+e.Deleter+", and nothing that can be read says why")
	case e.Pod.DeletionTimestamp != nil:
		return found(notice.ReasonUnknown, "The delete was not seen, and neither the pod nor its owners say why it came")
	}
	return found(notice.ReasonUnknown, "The pod was marked as finished while its containers were still running")
}
