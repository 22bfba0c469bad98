//go:build chaos

package chaos

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/test/harness"
)

// A fault returns once it has been undone or will undo itself, unless it has a mend.
type fault struct {
	name string
	// node names the node that fails. It is nil for a fault of the controller or the API server.
	node func(r *round) string
	make func(e *harness.Env, r *round)
	// mend runs after the round's other faults.
	mend func(e *harness.Env, r *round)
}

func mainNode(r *round) string { return r.node }

var (
	killController = &fault{name: "kill the controller", make: func(e *harness.Env, _ *round) { e.KillController() }}
	restartAPI     = &fault{name: "restart the API server", make: func(e *harness.Env, _ *round) { e.RestartAPIServer() }}
	stopController = &fault{name: "stop the controller", make: func(e *harness.Env, r *round) {
		e.StopController()
		r.move(e, true).Wait()
		e.StartController()
	}}
	cutNode = &fault{name: "cut a node", node: mainNode, make: func(e *harness.Env, r *round) {
		e.Cut(r.node)
		e.AwaitNode(r.node, false)
		e.Heal(r.node)
	}}
	powerOffNode = &fault{name: "power a node off", node: mainNode, make: func(e *harness.Env, r *round) {
		e.PowerOff(r.node)
		e.AwaitNode(r.node, false)
		e.PowerOn(r.node)
	}}
	// Kubernetes takes a minute to remove the pods of a deleted node, so this fault goes first.
	deleteNode = &fault{
		name: "delete a node",
		node: func(r *round) string { return r.spare },
		make: func(e *harness.Env, r *round) { e.DeleteNode(r.spare) },
		mend: func(e *harness.Env, r *round) {
			for _, w := range r.workloads {
				if w.node == r.spare {
					for _, pod := range w.pods {
						e.AwaitGone(pod)
					}
				}
			}
			e.PowerOn(r.spare)
		},
	}
)

// makeFaults returns once all has recovered.
func (r *round) makeFaults(e *harness.Env) (log []Fault) {
	for _, f := range r.faults {
		entry := Fault{At: time.Now()}
		if f.node != nil {
			entry.Node = f.node(r)
		}
		e.T.Log(entry.At.Format(clock), f.name, entry.Node)
		log = append(log, entry)
		f.make(e, r)
	}
	e.AwaitController()
	r.hurryOwners(e)
	for _, f := range r.faults {
		if f.mend != nil {
			f.mend(e, r)
		}
	}
	return log
}

// hurryOwners changes, once, the pods that prepare. An owner whose deletes have failed closed would otherwise back off for as long again as the faults took.
func (r *round) hurryOwners(e *harness.Env) {
	touch := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"postlude.test/recovered": "true"}}}`))
	for _, w := range r.workloads {
		if w.prepares() {
			e.Must(endEach(w.pods, func(pod *corev1.Pod) error { return e.Client.Patch(e.Ctx, pod, touch) }))
		}
	}
}
