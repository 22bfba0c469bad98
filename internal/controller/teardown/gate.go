package teardown

import (
	"fmt"
	"slices"
	"time"

	"postlude.dev/postlude/internal/hook"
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
	// hidden is the first of those two.
	hidden   bool
	deadline time.Time
	timedOut bool
	// over is set once there is no more to wait for.
	over      bool
	recheckAt time.Time
	// unreachable reports whether nothing is known of what runs on a node.
	unreachable func(node string) bool
}

// awaitPods says how the wait for the pods stands. foreground is whether the garbage collector is still at work.
func awaitPods(seen sight, foreground bool, cascaded, deadline, now time.Time) remainder {
	r := remainder{pods: seen.pods, byNode: map[string][]pod{}, deadline: deadline, timedOut: !now.Before(deadline), recheckAt: deadline}
	sooner := func(at time.Time) {
		if at.After(now) && at.Before(r.recheckAt) {
			r.recheckAt = at
		}
	}
	for _, p := range seen.pods {
		r.byNode[p.node] = append(r.byNode[p.node], p)
		sooner(p.forcedUntil)
	}
	if settled := cascaded.Add(settleTime); foreground {
		r.hidden, r.collecting = seen.opaque, seen.opaque || now.Before(settled)
		sooner(settled)
	}
	r.over = r.timedOut || (len(r.pods) == 0 && !r.collecting)
	return r
}

func (r remainder) confirmed() bool { return !r.hidden && !slices.ContainsFunc(r.pods, pod.mayRun) }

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
		case len(pods) == 1:
			return hook.Gate{Why: fmt.Sprintf("pod %s is still there", pods[0].name), Until: r.deadline}
		case len(pods) > 1:
			return hook.Gate{Why: fmt.Sprintf("pod %s and %d more are still there", pods[0].name, len(pods)-1), Until: r.deadline}
		case r.collecting && (node == "" || len(r.pods) == 0):
			return hook.Gate{Why: "the garbage collector is still removing the target's dependents", Until: r.deadline}
		}
		return hook.Gate{}
	}
	for _, p := range pods {
		switch {
		case !p.mayRun():
		case !r.unreachable(p.node):
			return hook.Gate{Why: fmt.Sprintf("pod %s was still running when podsTimeout ran out", p.name)}
		case node != "":
			return hook.Gate{Why: fmt.Sprintf("node %s cannot be reached, and pod %s was never seen to stop", node, p.name)}
		}
	}
	return hook.Gate{}
}
