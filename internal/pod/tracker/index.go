package tracker

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/reason"
)

// activePods are the pods of one controller that have not begun to end. lastJoined also counts
// pods that have left the set since, so it cannot be derived from an index of the current ones.
type activePods struct {
	uids       sets.Set[types.UID]
	lastJoined time.Time
}

// Of lists the pods that name a policy and have not gone.
func (p *Pods) Of(policy types.NamespacedName) []Seen {
	p.mu.RLock()
	defer p.mu.RUnlock()
	pods := make([]Seen, 0, len(p.byPolicy[policy]))
	for uid := range p.byPolicy[policy] {
		pods = append(pods, p.byUID[uid])
	}
	return pods
}

// EndingOn lists the pods of a node that have begun to end.
func (p *Pods) EndingOn(node string) []*corev1.Pod {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var pods []*corev1.Pod
	for _, seen := range p.byUID {
		if seen.Pod.Spec.NodeName == node && kube.Ending(seen.Pod) {
			pods = append(pods, seen.Pod)
		}
	}
	return pods
}

// Siblings describes the pods of a controller that have not begun to end.
func (p *Pods) Siblings(controller types.UID) reason.Siblings {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if active := p.active[controller]; active != nil {
		return reason.Siblings{Active: int32(len(active.uids)), LastJoined: active.lastJoined}
	}
	return reason.Siblings{}
}

// ActiveUnder lists the pods of a controller that have not begun to end.
func (p *Pods) ActiveUnder(controller types.UID) (pods []*corev1.Pod) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if active := p.active[controller]; active != nil {
		for uid := range active.uids {
			pods = append(pods, p.byUID[uid].Pod)
		}
	}
	return pods
}

// joinedAt returns when the pod was created, or when its controller last changed.
func (p *Pods) joinedAt(before Seen, pod *corev1.Pod) time.Time {
	switch {
	case before.Pod == nil:
		return pod.CreationTimestamp.Time
	case controllerOf(before.Pod) != controllerOf(pod):
		return p.clock.Now()
	}
	return before.joined
}

func controllerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

func (p *Pods) index(seen Seen) {
	if seen.Gone() {
		return
	}
	policy := binding.Of(seen.Pod)
	if p.byPolicy[policy] == nil {
		p.byPolicy[policy] = sets.Set[types.UID]{}
	}
	p.byPolicy[policy].Insert(seen.Pod.UID)
	if owner := controllerOf(seen.Pod); owner != "" && !kube.Ending(seen.Pod) {
		if p.active[owner] == nil {
			p.active[owner] = &activePods{uids: sets.Set[types.UID]{}}
		}
		active := p.active[owner]
		if active.uids.Insert(seen.Pod.UID); seen.joined.After(active.lastJoined) {
			active.lastJoined = seen.joined
		}
	}
}

func (p *Pods) unindex(seen Seen) {
	if seen.Gone() {
		return
	}
	policy := binding.Of(seen.Pod)
	if delete(p.byPolicy[policy], seen.Pod.UID); len(p.byPolicy[policy]) == 0 {
		delete(p.byPolicy, policy)
	}
	if active := p.active[controllerOf(seen.Pod)]; active != nil {
		if delete(active.uids, seen.Pod.UID); len(active.uids) == 0 {
			delete(p.active, controllerOf(seen.Pod))
		}
	}
}
