package teardown

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/reason"
)

// pod is what a teardown needs to know of one.
type pod struct {
	name, node           string
	terminating, stopped bool
	// forced is set for one that has left the API, and whose grace period has yet to pass.
	forced bool
	grace  time.Duration
}

func (p pod) mayRun() bool { return p.node != "" && !p.stopped }

func (p pod) String() string {
	if p.name == "" {
		return "a pod on node " + p.node
	}
	return "pod " + p.name
}

// sight is a target's pods at one moment.
type sight struct {
	// pods are in the order of their names.
	pods []pod
	// forced holds those that have left the API before they had stopped, since the last sight was stored.
	forced []pod
	// nodes are theirs, and those of the pods that have gone since the last were stored.
	nodes []string
	// opaque is set if a pod's owners cannot be read far enough to tell whose it is.
	opaque bool
	gone   []types.UID
}

// kinship is what an owner is to the target.
type kinship int

const (
	stranger kinship = iota
	// adoptable is a stranger of the kind that the target owns, and that has no controller.
	adoptable
	unknowable
	kin
)

// look returns the pods that belong to the target.
func (w *podWatch) look(ctx context.Context) (sight, error) {
	var seen sight
	if w.synced != nil {
		if err := metawatch.AwaitSync(ctx, w.synced); err != nil {
			return seen, fmt.Errorf("watching the target's pods: %w", err)
		}
	}
	w.mu.Lock()
	known := maps.Clone(w.known)
	w.mu.Unlock()
	met := map[types.UID]kinship{}
	for uid, p := range known {
		related, err := w.relate(ctx, p.owners, met, 0)
		if err != nil {
			return seen, err
		}
		if p.gone {
			seen.gone = append(seen.gone, uid)
		}
		seen.opaque = seen.opaque || (!p.gone && related == unknowable)
		if related == kin {
			seen.add(*p)
		}
	}
	// An owner that could not be read, or that the target may yet adopt, is asked again.
	maps.DeleteFunc(met, func(_ types.UID, related kinship) bool { return related == adoptable || related == unknowable })
	w.kinship = met
	slices.SortFunc(seen.pods, func(a, b pod) int { return strings.Compare(a.name, b.name) })
	return seen, nil
}

func (s *sight) add(p watchedPod) {
	if p.node != "" && !p.unseen {
		s.nodes = append(s.nodes, p.node)
	}
	switch {
	case !p.gone:
		s.pods = append(s.pods, p.pod)
	case p.mayRun() && !p.unseen:
		s.forced = append(s.forced, p.pod)
	}
}

// stored forgets the pods that have gone, now that the target's history has them.
func (w *podWatch) stored(seen sight) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, uid := range seen.gone {
		delete(w.known, uid)
	}
}

// named recognises a ReplicaSet or Job of the target that is gone by its name, as when a namespace is deleted in no order.
func (w *podWatch) named(ref metav1.OwnerReference) bool {
	suffix, prefixed := strings.CutPrefix(ref.Name, w.name+"-")
	return ref.Kind == w.dependents && prefixed && !strings.Contains(suffix, "-")
}

// relate finds out whether one of the owners is the target or belongs to it.
func (w *podWatch) relate(ctx context.Context, owners []metav1.OwnerReference, met map[types.UID]kinship, depth int) (kinship, error) {
	closest := stranger
	for _, ref := range owners {
		related, remembered := met[ref.UID]
		if !remembered {
			related, remembered = w.kinship[ref.UID]
		}
		if ref.UID == w.target {
			related = kin
		} else if !remembered && depth < kube.MaxOwnerDepth {
			owner, state, err := readOwner(ctx, w.live, w.namespace, ref)
			switch {
			case state.Exists() && ref.Kind == w.dependents && metav1.GetControllerOfNoCopy(owner) == nil:
				related = adoptable
			case state.Exists():
				related, err = w.relate(ctx, owner.OwnerReferences, met, depth+1)
			case state == reason.Unreadable:
				related = unknowable
			case w.named(ref):
				related = kin
			}
			if err != nil {
				return stranger, err
			}
		}
		met[ref.UID] = related
		closest = max(closest, related)
	}
	return closest, nil
}
