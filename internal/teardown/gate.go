package teardown

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube"
)

// settleTime is how long the garbage collector gets to finish with a target
// that has no pods. Waiting for all of its dependents could wait for a kept one.
const settleTime = 3 * time.Second

// remainder is the pods that a teardown still has before it.
type remainder struct {
	pods   []pod
	byNode map[string][]pod
	// collecting is set while pods that we cannot see may be left, or may yet be made.
	collecting bool
	// hidden is set while pods that we cannot see may be left.
	hidden   bool
	deadline time.Time
	timedOut bool
	// over is set once there is no more to wait for.
	over      bool
	recheckAt time.Time
	// vanished is set if a pod has left the API without its exit being seen.
	vanished bool
	// node returns nil for one that was deleted.
	node func(name string) *corev1.Node
}

// awaitPods says how the wait for the pods stands. foreground is whether the garbage collector is still at work.
func awaitPods(seen sight, vanished map[string]vanishedPod, foreground bool, cascaded, deadline, now time.Time) remainder {
	r := remainder{pods: slices.Clone(seen.pods), vanished: len(vanished) > 0, byNode: map[string][]pod{}, deadline: deadline, timedOut: !now.Before(deadline), recheckAt: deadline}
	sooner := func(at time.Time) {
		if at.After(now) && at.Before(r.recheckAt) {
			r.recheckAt = at
		}
	}
	for _, node := range slices.Sorted(maps.Keys(vanished)) {
		if p := vanished[node]; now.Before(p.Until.Time) {
			r.pods = append(r.pods, pod{name: p.Name, node: node, forced: true})
			sooner(p.Until.Time)
		}
	}
	for _, p := range r.pods {
		r.byNode[p.node] = append(r.byNode[p.node], p)
	}
	if settled := cascaded.Add(settleTime); foreground {
		r.hidden, r.collecting = seen.opaque, seen.opaque || now.Before(settled)
		sooner(settled)
	}
	r.over = r.timedOut || (len(r.pods) == 0 && !r.collecting)
	return r
}

func (r remainder) confirmed() bool {
	return !r.hidden && !r.vanished && !slices.ContainsFunc(r.pods, pod.mayRun)
}

// gate keeps a hook from running beside the pods of one node, or of all for "".
// At the deadline it opens, unless a pod is known to be running or the hook
// would have to run on a node that cannot be reached.
func (r remainder) gate(node string) hook.Gate {
	pods := r.pods
	if node != "" {
		pods = r.byNode[node]
	}
	if !r.timedOut {
		switch {
		case len(pods) > 0 && pods[0].forced:
			return hook.Gate{Why: fmt.Sprintf("%s was force deleted, and counts as running until its grace period has passed", pods[0]), Until: r.deadline}
		case len(pods) == 1:
			return hook.Gate{Why: fmt.Sprintf("%s is still there", pods[0]), Until: r.deadline}
		case len(pods) > 1:
			return hook.Gate{Why: fmt.Sprintf("%s and %d more are still there", pods[0], len(pods)-1), Until: r.deadline}
		case r.collecting && (node == "" || len(r.pods) == 0):
			return hook.Gate{Why: "the garbage collector is still removing the target's dependents", Until: r.deadline}
		}
		return hook.Gate{}
	}
	for _, p := range pods {
		switch {
		case !p.mayRun():
		case !kube.OutOfReach(r.node(p.node)):
			return hook.Gate{Why: fmt.Sprintf("%s was still running when podsTimeout ran out", p)}
		case node != "":
			return hook.Gate{Why: fmt.Sprintf("node %s cannot be reached, and %s was never seen to stop", node, p)}
		}
	}
	return hook.Gate{}
}
