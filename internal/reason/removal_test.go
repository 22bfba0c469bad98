package reason

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestTheReasonOfAnEvictionThatIsBeingAdmitted(t *testing.T) {
	for name, c := range map[string]scene{
		"a replica":                     given("Eviction RestartElsewhere", deployment(3, 3, 3)),
		"a member of a drained node":    given("Eviction RestartElsewhere", statefulSet(0, 3), cordoned),
		"a bare pod":                    given("Eviction NoRestart", bare),
		"a member that is scaled away":  given("ScaleDown NoRestart", statefulSet(0, 2)),
		"even if it has died":           given("ScaleDown NoRestart", statefulSet(0, 2), exited(1), phase(corev1.PodFailed, "")),
		"a Deployment without replicas": given("ScaleToZero NoRestart", deployment(0, 0, 0)),
		"an agent of a deselected node": given("NodeMismatch NoRestart", daemonSet(otherNodes)),
		"a member that is set free":     given("Eviction Unknown", statefulSet(0, 2), owner(0, Orphaning, admin)),
	} {
		t.Run(name, func(t *testing.T) {
			v := ForEviction(world(c.facts...), admin)
			if got := string(v.Reason) + " " + string(v.Intention); got != c.want || !v.PodEnds {
				t.Errorf("got %s (%s), want %s", got, v.Evidence, c.want)
			}
		})
	}
}

func TestARolloutIsTakenBackOnlyByAnOwnerThatWantsThePodAsItIs(t *testing.T) {
	revision := func(hash string) change { return labelled(appsv1.ControllerRevisionHashLabelKey, hash) }
	strategy := func(s appsv1.StatefulSetUpdateStrategy) change {
		return func(e *Evidence) { e.Owners[0].Object.(*appsv1.StatefulSet).Spec.UpdateStrategy = s }
	}
	partition := func(from int32) change {
		return strategy(appsv1.StatefulSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: &from}})
	}
	onDelete := strategy(appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType})
	for name, c := range map[string]struct {
		facts []change
		want  bool
	}{
		"an outdated member":              {[]change{statefulSet(0, 3), revision("old")}, false},
		"a rollback":                      {[]change{statefulSet(0, 3), revision("new")}, true},
		"a status that lags":              {[]change{statefulSet(0, 3), revision("new"), generation(2)}, false},
		"a rollback and a scale-down":     {[]change{statefulSet(0, 2), revision("new")}, false},
		"a partition above the member":    {[]change{statefulSet(0, 3), revision("old"), partition(3)}, true},
		"a partition at the member":       {[]change{statefulSet(0, 3), revision("old"), partition(2)}, false},
		"a partition counts from start":   {[]change{statefulSet(1, 3), revision("old"), partition(2)}, true},
		"a change to OnDelete":            {[]change{statefulSet(0, 3), revision("old"), onDelete}, true},
		"a set that is being deleted":     {[]change{statefulSet(0, 3), revision("new"), owner(0, Deleting, admin)}, false},
		"an outdated agent":               {[]change{daemonSet(nil), revision("old")}, false},
		"its rollback":                    {[]change{daemonSet(nil), revision("new")}, true},
		"its rollback to other nodes":     {[]change{daemonSet(otherNodes), revision("new")}, false},
		"a revision that has yet to come": {[]change{daemonSet(nil), revision("new"), generation(2)}, false},
		"a pod without an owner":          {[]change{revision("new")}, false},
	} {
		if why := RolledBack(world(c.facts...), "new"); (why != "") != c.want {
			t.Errorf("%s: got %q", name, why)
		}
	}
}
