// Package tracker keeps the last known state of each pod that names a policy,
// by UID and for a while after the pod has gone.
//
// The manager's cache knows pods by name and forgets them at once. That would
// lose a force-deleted pod, and confuse a StatefulSet's pod with its successor.
package tracker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/reason"
)

// memory is how long a pod that has gone is remembered. It outlasts a change of leader.
const memory = 2 * time.Minute

// Seen is the last known state of a pod.
type Seen struct {
	// Pod is trimmed, shared, and must not be changed. It is nil if the pod is not known.
	Pod *corev1.Pod
	// GoneAt is set once the pod has been removed, or has lost its policy label.
	GoneAt time.Time
	// Done means that this process has seen the pod's termination through.
	Done bool
	// joined is when its controller created or adopted it.
	joined time.Time
}

// Gone reports whether the pod has left the watch, or was never in it.
func (s Seen) Gone() bool { return s.Pod == nil || !s.GoneAt.IsZero() }

// Removed returns the pod as one that is known to have been removed. A watch
// that was interrupted may have missed its deletion timestamp.
func (s Seen) Removed() *corev1.Pod {
	if s.Pod == nil || s.Pod.DeletionTimestamp != nil {
		return s.Pod
	}
	pod := s.Pod.DeepCopy()
	pod.DeletionTimestamp = &metav1.Time{Time: s.GoneAt}
	return pod
}

// Pods is the watch. Every replica runs one.
type Pods struct {
	systemNamespace string
	clock           clock.PassiveClock
	synced          chan struct{}

	mu       sync.RWMutex
	byUID    map[types.UID]Seen
	byPolicy map[types.NamespacedName]map[types.UID]struct{}
	// active holds, by their controller, the pods that have not begun to end.
	active    map[types.UID]*activePods
	listeners []func(*corev1.Pod)
}

type activePods struct {
	uids       map[types.UID]struct{}
	lastJoined time.Time
}

// New returns an empty watch, which leaves out the pods of Postlude's own namespace.
func New(systemNamespace string, clock clock.PassiveClock) *Pods {
	return &Pods{
		systemNamespace: systemNamespace,
		clock:           clock,
		synced:          make(chan struct{}),
		byUID:           map[types.UID]Seen{},
		byPolicy:        map[types.NamespacedName]map[types.UID]struct{}{},
		active:          map[types.UID]*activePods{},
	}
}

// PolicyOf returns the policy that a pod names.
func PolicyOf(pod metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetLabels()[v1alpha1.LabelPolicy]}
}

// Run feeds the watch from the cache until ctx ends.
func (p *Pods) Run(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return fmt.Errorf("watching pods: %w", err)
	}
	registration, err := informer.AddEventHandler(handler{p})
	if err != nil {
		return fmt.Errorf("watching pods: %w", err)
	}
	if toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		close(p.synced)
	}
	wait.Until(func() { p.forget(p.clock.Now().Add(-memory)) }, memory/8, ctx.Done())
	return nil
}

// Synced returns an error until the watch has caught up.
func (p *Pods) Synced() error {
	select {
	case <-p.synced:
		return nil
	default:
		return errors.New("the pods have not been listed yet")
	}
}

// Subscribe waits until the watch has caught up, then calls changed for every
// known pod and for each later change. changed must not block or call back.
func (p *Pods) Subscribe(ctx context.Context, changed func(*corev1.Pod)) error {
	select {
	case <-p.synced:
	case <-ctx.Done():
		return ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, changed)
	for _, seen := range p.byUID {
		changed(seen.Pod)
	}
	return nil
}

// Get returns what is known of a pod.
func (p *Pods) Get(uid types.UID) Seen {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.byUID[uid]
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

// MarkDone notes that a pod's termination is over, so that an outdated view of the
// pod does not begin another. A pod that has gone is forgotten. One that is not
// ending has got its label back, and its termination is yet to come.
func (p *Pods) MarkDone(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seen := p.byUID[uid]; seen.Gone() {
		delete(p.byUID, uid)
	} else if kube.Ending(seen.Pod) {
		seen.Done = true
		p.byUID[uid] = seen
	}
}

// Observe takes in the state of a pod. goneAt is zero for one that is still there.
func (p *Pods) Observe(pod *corev1.Pod, goneAt time.Time) {
	if pod.Namespace == p.systemNamespace || kube.IsMirror(pod) || kube.IsWindows(&pod.Spec) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.byUID[pod.UID]
	now := Seen{Pod: pod, GoneAt: goneAt, Done: before.Done, joined: p.joinedAt(before, pod)}
	p.unindex(before)
	p.index(now)
	if p.byUID[pod.UID] = now; now.Gone() && now.Done {
		delete(p.byUID, pod.UID)
	}
	for _, changed := range p.listeners {
		changed(pod)
		if before.Pod != nil && PolicyOf(before.Pod) != PolicyOf(pod) {
			changed(before.Pod)
		}
	}
}

// joinedAt dates a pod's creation, or the change of its controller.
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
	policy := PolicyOf(seen.Pod)
	if p.byPolicy[policy] == nil {
		p.byPolicy[policy] = map[types.UID]struct{}{}
	}
	p.byPolicy[policy][seen.Pod.UID] = struct{}{}
	if owner := controllerOf(seen.Pod); owner != "" && !kube.Ending(seen.Pod) {
		if p.active[owner] == nil {
			p.active[owner] = &activePods{uids: map[types.UID]struct{}{}}
		}
		active := p.active[owner]
		if active.uids[seen.Pod.UID] = struct{}{}; seen.joined.After(active.lastJoined) {
			active.lastJoined = seen.joined
		}
	}
}

func (p *Pods) unindex(seen Seen) {
	if seen.Gone() {
		return
	}
	policy := PolicyOf(seen.Pod)
	if delete(p.byPolicy[policy], seen.Pod.UID); len(p.byPolicy[policy]) == 0 {
		delete(p.byPolicy, policy)
	}
	if active := p.active[controllerOf(seen.Pod)]; active != nil {
		if delete(active.uids, seen.Pod.UID); len(active.uids) == 0 {
			delete(p.active, controllerOf(seen.Pod))
		}
	}
}

func (p *Pods) forget(goneBefore time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for uid, seen := range p.byUID {
		if seen.Gone() && seen.GoneAt.Before(goneBefore) {
			delete(p.byUID, uid)
		}
	}
}
