package teardown

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/teardown/decide"
)

// relation is what the owner of a pod is to the target.
type relation int

const (
	unrelated relation = iota
	// adoptable is an unrelated owner of the kind that the target owns, and that has no controller.
	adoptable
	// unknown is an owner whose own owners cannot be read.
	unknown
	// owned is the target, or an owner that belongs to it.
	owned
)

// snapshot returns the pods that belong to the target.
func (w *podWatch) snapshot(ctx context.Context) (decide.Snapshot, error) {
	var seen decide.Snapshot
	if w.synced != nil {
		if err := metawatch.AwaitSync(ctx, w.synced); err != nil {
			return seen, fmt.Errorf("watching the target's pods: %w", err)
		}
	}
	w.mu.Lock()
	known := maps.Clone(w.known)
	w.mu.Unlock()
	relations := map[types.UID]relation{}
	for uid, p := range known {
		found, err := w.relate(ctx, p.owners, relations, 0)
		if err != nil {
			return seen, err
		}
		if p.gone {
			seen.Gone = append(seen.Gone, uid)
		}
		seen.Opaque = seen.Opaque || (!p.gone && found == unknown)
		if found == owned {
			p.addTo(&seen)
		}
	}
	// An owner that could not be read, or that the target may yet adopt, is read again.
	maps.DeleteFunc(relations, func(_ types.UID, found relation) bool { return found == adoptable || found == unknown })
	w.relations = relations
	slices.SortFunc(seen.Pods, func(a, b decide.Pod) int { return strings.Compare(a.Name, b.Name) })
	return seen, nil
}

func (p *watchedPod) addTo(s *decide.Snapshot) {
	if p.Node != "" && !p.unseen {
		s.Nodes = append(s.Nodes, p.Node)
	}
	switch {
	case !p.gone:
		s.Pods = append(s.Pods, p.Pod)
	case p.MayRun() && !p.unseen:
		s.Forced = append(s.Forced, p.Pod)
	}
}

// forgetGone forgets the pods that have gone, now that the target's history has them.
func (w *podWatch) forgetGone(seen decide.Snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, uid := range seen.Gone {
		delete(w.known, uid)
	}
}

// ownedByName recognises a ReplicaSet or Job of the target that is gone by its name, as when a namespace is deleted in no order.
func (w *podWatch) ownedByName(ref metav1.OwnerReference) bool {
	suffix, prefixed := strings.CutPrefix(ref.Name, w.name+"-")
	return ref.Kind == w.dependents && prefixed && !strings.Contains(suffix, "-")
}

// relate finds out whether one of the owners is the target or belongs to it.
func (w *podWatch) relate(ctx context.Context, owners []metav1.OwnerReference, relations map[types.UID]relation, depth int) (relation, error) {
	closest := unrelated
	for _, ref := range owners {
		found, remembered := relations[ref.UID]
		if !remembered {
			found, remembered = w.relations[ref.UID]
		}
		if ref.UID == w.target {
			found = owned
		} else if !remembered && depth < kube.MaxOwnerDepth {
			owner, state, err := readOwner(ctx, w.live, w.namespace, ref)
			switch {
			case state.Exists() && ref.Kind == w.dependents && metav1.GetControllerOfNoCopy(owner) == nil:
				found = adoptable
			case state.Exists():
				found, err = w.relate(ctx, owner.OwnerReferences, relations, depth+1)
			case state == reason.Unreadable:
				found = unknown
			case w.ownedByName(ref):
				found = owned
			}
			if err != nil {
				return unrelated, err
			}
		}
		relations[ref.UID] = found
		closest = max(closest, found)
	}
	return closest, nil
}
