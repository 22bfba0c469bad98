package prepare

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestAPodWaitsUntilItsSuccessorIsAvailable(t *testing.T) {
	type pods = []*corev1.Pod
	sibling := func(name string, facts ...fact) *corev1.Pod { return podOf(name, replica(1, 1), all(facts...)) }
	minReady := func(seconds int32) fact { return func(s *Situation) { s.Deployment().Spec.MinReadySeconds = seconds } }
	noRoom := func(s *Situation) {
		s.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/3 nodes are available"}}
	}
	leaving := podOf("other", deployment(2))
	leaving.Annotations = map[string]string{v1alpha1.AnnotationDetached: `{"uid": "other"}`}

	for name, c := range map[string]struct {
		seen   Situation
		others pods
		want   string
	}{
		"it is still in its set":          {given(replica(1, 1)), nil, "leaving its ReplicaSet"},
		"there is no successor yet":       {given(detached(1, "1")), nil, "no successor has been created"},
		"there is no room for it":         {given(detached(1, "1")), pods{sibling("new", noRoom)}, "0/3 nodes are available"},
		"it crashes":                      {given(detached(1, "1")), pods{sibling("new", crashLooping)}, "CrashLoopBackOff"},
		"it is not ready":                 {given(detached(1, "1")), pods{sibling("new", unready)}, "new is not ready"},
		"it is ready":                     {given(detached(1, "1")), pods{sibling("new")}, ""},
		"not for long enough":             {given(detached(1, "1"), minReady(6)), pods{sibling("new")}, "0 of 1"},
		"for long enough":                 {given(detached(1, "1"), minReady(5)), pods{sibling("new")}, ""},
		"the pod itself was never ready":  {given(detached(1, "0")), nil, "0 of 1"},
		"a sibling is no successor":       {given(detached(2, "2")), pods{sibling("old")}, "1 of 2"},
		"nor is a pod that stops":         {given(detached(1, "1")), pods{sibling("new", terminating)}, "0 of 1"},
		"nor one that is leaving too":     {given(detached(2, "2")), pods{leaving, sibling("new")}, "1 of 2"},
		"nor one that nobody owns":        {given(detached(1, "1")), pods{podOf("stray")}, "0 of 1"},
		"a broken sibling is not awaited": {given(detached(2, "1")), pods{sibling("old", crashLooping), sibling("new")}, ""},
		"it was scaled down meanwhile":    {given(detached(1, "2")), pods{sibling("old")}, ""},
	} {
		t.Run(name, func(t *testing.T) { expectCause(t, c.seen.AwaitedReplacement(append(c.others, c.seen.Pod)), c.want) })
	}
}

func TestADetachmentCountsThePodItself(t *testing.T) {
	s := given(replica(3, 3))
	got := s.Detachment(true, []*corev1.Pod{s.Pod, podOf("a", replica(3, 3)), podOf("b", replica(3, 3), unready)})
	if got.Available != 2 || got.ReplicaSet.Kind != "ReplicaSet" || got.UID != s.Pod.UID {
		t.Errorf("got %+v", got)
	}
}
