package prepare

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

const (
	// evictionsStopAfter is how long without an eviction shows that a drain has stopped. Drainers retry within 10 s.
	evictionsStopAfter = 13 * time.Second
	// evictionNoteEvery spares the record a write for each of a drainer's retries.
	evictionNoteEvery = 2 * time.Second
)

// Cordoned reports whether the pod's node is cordoned by someone who may think better of it. An autoscaler's eviction
// is seen through, and so is that of a pod which its owner no longer wants.
func (s Situation) Cordoned() bool {
	return s.Node != nil && s.Node.Spec.Unschedulable && !kube.TaintedForRemoval(s.Node) && !reason.Unwanted(s.Evidence)
}

// TrackCordon notes that the cordon under which an eviction began has been lifted, or put back.
func TrackCordon(p *v1alpha1.Preparation, s Situation) {
	if !p.Cordoned || s.Node == nil || s.Node.Spec.Unschedulable || kube.TaintedForRemoval(s.Node) {
		p.UncordonedAt = nil
	} else if p.UncordonedAt == nil {
		p.UncordonedAt = record.Instant(s.Now)
	}
}

// NoteEviction notes a refused eviction where that matters: the first, and those that come after the cordon was lifted.
func NoteEviction(p *v1alpha1.Preparation, now time.Time) {
	if p.EvictionRefusedAt == nil || (p.UncordonedAt != nil && (DrainInDoubt(p) || now.Sub(p.EvictionRefusedAt.Time) >= evictionNoteEvery)) {
		p.EvictionRefusedAt = record.Instant(now)
	}
}

// DrainInDoubt reports whether the cordon has been lifted, and no eviction has come since.
func DrainInDoubt(p *v1alpha1.Preparation) bool {
	return p.UncordonedAt != nil && (p.EvictionRefusedAt == nil || p.EvictionRefusedAt.Before(p.UncordonedAt))
}

// DrainStopsAt is when an eviction whose cordon has been lifted is called off, unless another comes. It is zero for any other removal.
func DrainStopsAt(p *v1alpha1.Preparation) time.Time {
	switch {
	case p.UncordonedAt == nil:
		return time.Time{}
	case DrainInDoubt(p):
		return p.UncordonedAt.Add(evictionsStopAfter)
	}
	return p.EvictionRefusedAt.Add(evictionsStopAfter)
}

// Reversal says that a removal is no longer wanted. The zero value says that it is.
type Reversal struct {
	Why string
	// Revised replaces a notice that says that the pod's place is unwanted, should the removal have to be finished.
	Revised *reason.Verdict
}

// Reversed finds out whether the removal is still wanted. peers are those whose turn has come.
func Reversed(rec *v1alpha1.Termination, s Situation, peers Peers) Reversal {
	p, told := rec.Status.Preparation, record.Notice(rec, nil)
	if reason.Revocable(told, rec.Status.Owners) {
		if revised := reason.WantedAgain(s.Evidence, told); revised != nil {
			return Reversal{revised.Evidence, revised}
		}
		return Reversal{}
	}
	switch stops := DrainStopsAt(p); {
	case p.Eviction && p.Next == nil && !stops.IsZero() && !s.Now.Before(stops):
		return Reversal{Why: fmt.Sprintf("node %s was uncordoned, and the evictions have stopped", s.Pod.Spec.NodeName)}
	case p.Eviction:
	case s.ReplicaSet() != nil && !s.stillVictim(p, peers):
		return Reversal{Why: fmt.Sprintf("%s wants the pod again", s.Owners[0])}
	case told.Reason == notice.ReasonUpdate:
		return Reversal{Why: reason.RolledBack(s.Evidence, s.NewestRevision)}
	}
	return Reversal{}
}

// stillVictim reports whether the pod is among its ReplicaSet's surplus. Those whose turn came last are the first to be wanted again.
func (s Situation) stillVictim(p *v1alpha1.Preparation, peers Peers) bool {
	earlier := peers.alive().victims(s.Pod).where(func(peer Peer) bool {
		return p.TurnAt == nil || cmp.Or(peer.Preparation.TurnAt.Compare(p.TurnAt.Time), cmp.Compare(peer.Pod.Name, s.Pod.Name)) < 0
	})
	return len(earlier) < s.surplus()
}

// Stands reports whether a ScaleDown that is no longer wanted keeps its notice, because work for it alone has begun.
func (hooks Hooks) Stands(rec *v1alpha1.Termination, revised reason.Verdict) bool {
	return record.Notice(rec, nil).Reason == notice.ReasonScaleDown &&
		slices.ContainsFunc(hooks, func(h v1alpha1.PrepareHook) bool {
			return h.IsWork() && began(rec, h) && !needs.OfPrepare(h).Matches(notice.Notice{Reason: revised.Reason, Intention: revised.Intention})
		})
}

// Successor returns the removal that takes over from the record's, or nil: a delete that came during an eviction,
// or the owner's having stopped wanting the pod's place. A ScaleDown whose work has begun stays one.
func (hooks Hooks) Successor(rec *v1alpha1.Termination, s Situation) *reason.Verdict {
	current := record.Notice(rec, nil).Reason
	unwanted := reason.WhyUnwanted(s.Evidence)
	leaving := current == notice.ReasonScaleDown && hooks.WorkBegan(rec)
	fixed := leaving || (s.Detached() && !rec.Status.Preparation.Eviction)
	if unwanted != nil && unwanted.Reason != current && needs.CanDelay(unwanted.Reason) && unwanted.Reason != notice.ReasonUpdate && !fixed {
		return unwanted
	}
	if next := rec.Status.Preparation.Next; next != nil {
		if leaving { // The delete only frees it from the budgets.
			next = &v1alpha1.NextRemoval{Notice: rec.Status.Notice, Evidence: rec.Status.Evidence}
		}
		return &reason.Verdict{
			Reason: notice.Reason(next.Notice.Reason), Intention: notice.Intention(next.Notice.Intention),
			Message: next.Notice.Message, Actor: next.Notice.Actor, Evidence: next.Evidence, PodEnds: true,
		}
	}
	return nil
}

// NoteDelete keeps the verdict of a delete that is refused during an eviction, to take over from it.
func NoteDelete(p *v1alpha1.Preparation, verdict reason.Verdict) {
	p.Next = &v1alpha1.NextRemoval{Evidence: verdict.Evidence, Notice: v1alpha1.Notice{
		Reason: string(verdict.Reason), Intention: v1alpha1.Intention(verdict.Intention), Message: verdict.Message, Actor: verdict.Actor,
	}}
}
