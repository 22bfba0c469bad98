package reason

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/notice"
)

func randomWorld(r *rand.Rand) []change {
	nothing := func(*Evidence) {}
	pick := func(options ...change) change { return options[r.IntN(len(options))] }
	rarely := func(options ...change) change { return pick(nothing, nothing, nothing, pick(options...)) }
	n := func() int32 { return r.Int32N(5) }
	user := func() string {
		users := []string{"", admin, shared, gc, setCtl, stsCtl, dsCtl, jobCtl, taintCtl}
		return users[r.IntN(len(users))]
	}
	edits := []func(*appsv1.Deployment){newTemplate, paused, recreate, midRollout}
	r.Shuffle(len(edits), func(i, j int) { edits[i], edits[j] = edits[j], edits[i] })
	return []change{
		pick(nothing, bare, replicaSet(n(), n()), deployment(n(), n(), n(), edits[:r.IntN(3)]...), statefulSet(r.Int32N(2)*n(), n()),
			daemonSet(nil), daemonSet(otherNodes), job(failures(n(), n()))),
		rarely(foreign(Unreadable), foreign(Live), foreign(Gone), cronJob(batchv1.ReplaceConcurrent)),
		rarely(owner(r.IntN(2), State(r.IntN(int(Replaced)+1)), user())),
		pick(deletedBy(user()), deletedBy(user()), terminating, evicted, nothing),
		rarely(condition(disruptedByTaint, 0), condition(corev1.PodReasonPreemptionByScheduler, time.Minute), tracked),
		rarely(exited(0), exited(1)),
		rarely(phase(corev1.PodFailed, ""), phase(corev1.PodFailed, "Evicted"), phase(corev1.PodSucceeded, "")),
		rarely(nodeGone, cordoned, tainted("x", corev1.TaintEffectNoExecute), kubeletSaid("Killing", restarts, 0), namespaceGone),
	}
}

// mayProveNoSuccessor is true of every world in which something could say that no successor is wanted.
func mayProveNoSuccessor(e Evidence) bool {
	if e.NamespaceDeleted || e.CreatedBare || slices.ContainsFunc(e.Owners, Owner.deleted) {
		return true
	}
	for _, o := range e.Owners {
		switch object := o.Object.(type) {
		case *appsv1.StatefulSet:
			return object.Spec.Ordinals.Start+*object.Spec.Replicas <= 2 || *object.Spec.Replicas == 0
		case *appsv1.DaemonSet:
			return object.Spec.Template.Spec.NodeSelector != nil
		case *batchv1.Job:
			return true
		case *appsv1.ReplicaSet:
			if *object.Spec.Replicas == 0 || (*object.Spec.Replicas < object.Status.Replicas && (e.Deleter == shared || roleOf(e.Deleter) == workloadController)) {
				return true
			}
		case *appsv1.Deployment:
			return *object.Spec.Replicas == 0
		}
	}
	return false
}

func TestDecideHoldsItsPromisesInAnyWorld(t *testing.T) {
	reached := map[notice.Reason]int{}
	for seed := range uint64(5000) {
		build := func() Evidence { return world(randomWorld(rand.New(rand.NewPCG(seed, 1)))...) }
		e := build()
		got := Decide(e)
		reached[got.Reason]++
		removed := e.Deleter != "" || e.Pod.DeletionTimestamp != nil || e.Pod.Status.Phase != corev1.PodRunning || e.Pod.Status.ContainerStatuses[0].State.Running == nil
		owners := attached(e.Owners)
		_, shrinksUnderForeign := live[*appsv1.ReplicaSet](e, 0)
		shrinksUnderForeign = shrinksUnderForeign && len(owners) > 1 && owners[1].Foreign
		for promise, kept := range map[string]bool{
			"the answer is whole":               slices.Contains(notice.Reasons(), got.Reason) && got.Intention.Valid() && got.Evidence != "",
			"the evidence is left as it was":    reflect.DeepEqual(e, build()),
			"the answer is always the same":     got == Decide(build()),
			"NoRestart needs proof":             got.Intention != notice.IntentionNoRestart || mayProveNoSuccessor(e),
			"ScaleDown needs proof":             got.Reason != notice.ReasonScaleDown || mayProveNoSuccessor(e),
			"an unknown owner is never scaling": !shrinksUnderForeign || (got.Reason != notice.ReasonScaleDown && got.Reason != notice.ReasonScaleToZero),
			"a pod that lives on is told no more than a restart": removed ||
				(!got.PodEnds && (got.Reason == notice.ReasonUnknown || got.Reason == notice.ReasonContainerRestart)),
		} {
			if !kept {
				t.Fatalf("seed %d breaks %q: %+v", seed, promise, got)
			}
		}
	}
	for _, reason := range []notice.Reason{notice.ReasonScaleDown, notice.ReasonUpdate, notice.ReasonOwnerDeletion, notice.ReasonContainerRestart} {
		if reached[reason] == 0 {
			t.Errorf("no world led to %s", reason)
		}
	}
}
