package prepare

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/notice"
)

// budget wants two healthy pods of the application, and has so many.
func budget(healthy int32, edits ...func(*policyv1.PodDisruptionBudget)) []policyv1.PodDisruptionBudget {
	b := policyv1.PodDisruptionBudget{
		Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
		Status: policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 2, CurrentHealthy: healthy, DisruptionsAllowed: max(healthy-2, 0)},
	}
	for _, edit := range edits {
		edit(&b)
	}
	return []policyv1.PodDisruptionBudget{b}
}

func TestWhoseTurnItIs(t *testing.T) {
	set, agents := member(1), daemon("1")
	four := replica(4, 4)
	otherApp := func(s *Situation) { s.Pod.Labels["app"] = "other" }
	undoing := picked("db-3", 0, set)
	undoing.Preparation.CalledOff = "it was scaled up"
	prepared := evicted("db-0", set)
	prepared.Preparation.ReadyAt = prepared.Preparation.TurnAt
	oneDown := func(s *Situation) { s.DaemonSet().Status.NumberUnavailable = 1 }
	stale := func(b *policyv1.PodDisruptionBudget) { b.Generation++ }
	alwaysAllow := func(b *policyv1.PodDisruptionBudget) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) }

	for name, c := range map[string]struct {
		seen    Situation
		why     notice.Reason
		peers   Peers
		budgets []policyv1.PodDisruptionBudget
		want    ObstacleKind
	}{
		"the first member":                {seen: given(set), why: "ScaleDown"},
		"a second member":                 {seen: given(set), why: "ScaleDown", peers: Peers{picked("db-3", 0, set)}, want: Member},
		"also if neither is ready":        {seen: given(set, unready), why: "ScaleDown", peers: Peers{picked("db-3", 0, set, unready)}, want: Member},
		"also if the first is evicted":    {seen: given(set), why: "ScaleDown", peers: Peers{evicted("db-0", set)}, want: Member},
		"also if a budget has room":       {seen: given(member(9)), why: "Eviction", peers: Peers{evicted("db-0", set)}, budgets: budget(9), want: Member},
		"also while the first is undone":  {seen: given(set), why: "ScaleDown", peers: Peers{undoing}, want: Member},
		"also if the first awaits room":   {seen: given(member(9)), why: "Update", peers: Peers{prepared}, want: Member},
		"but not one that takes the room": {seen: given(member(9), unready), why: "Update", peers: Peers{prepared}},
		"once the first is stopping":      {seen: given(set), why: "ScaleDown", peers: Peers{picked("db-3", 0, set, terminating)}},
		"beside another workload's pod":   {seen: given(set), why: "ScaleDown", peers: Peers{picked("web", 0, four)}},

		"a set's first victim":               {seen: given(replica(4, 3)), why: "ScaleDown"},
		"its second, for a surplus of 1":     {seen: given(replica(4, 3)), why: "ScaleDown", peers: Peers{picked("a", 0, four)}, want: OtherVictim},
		"its second, for a surplus of 2":     {seen: given(replica(4, 2)), why: "ScaleDown", peers: Peers{picked("a", 0, four)}},
		"its second, once the first left":    {seen: given(replica(3, 3)), why: "ScaleDown", peers: Peers{picked("a", 0, deployment(3))}, want: OtherVictim},
		"an evicted pod is no victim":        {seen: given(replica(4, 3)), why: "ScaleDown", peers: Peers{evicted("a", four)}},
		"a scale to zero is under no budget": {seen: given(replica(2, 0)), why: "ScaleToZero", peers: Peers{picked("a", 0, four)}, budgets: budget(2)},

		"an agent's rollout":          {seen: given(agents), why: "Update"},
		"at its maxUnavailable":       {seen: given(agents), why: "Update", peers: Peers{picked("a", 0, agents)}, want: OtherVictim},
		"below it":                    {seen: given(daemon("20%")), why: "Update", peers: Peers{picked("a", 0, agents)}},
		"at it, with one that's down": {seen: given(daemon("20%"), oneDown), why: "Update", peers: Peers{picked("a", 0, agents)}, want: OtherVictim},
		"deselected nodes go at once": {seen: given(daemon("1"), deselected), why: "NodeMismatch", peers: Peers{picked("a", 0, agents)}},

		"evictions without a budget":       {seen: given(four), why: "Eviction", peers: Peers{evicted("a", four)}},
		"a budget with room":               {seen: given(four), why: "Eviction", budgets: budget(3)},
		"a budget with none":               {seen: given(four), why: "Eviction", budgets: budget(2), want: Budget},
		"one that is out of date":          {seen: given(four), why: "Eviction", budgets: budget(3, stale), want: Budget},
		"two budgets":                      {seen: given(four), why: "Eviction", budgets: append(budget(4), budget(4)...), want: Budget},
		"another application's budget":     {seen: given(four, otherApp), why: "Eviction", budgets: budget(2)},
		"a preparing pod is disrupted":     {seen: given(four), why: "Eviction", peers: Peers{evicted("a", four)}, budgets: budget(3), want: Budget},
		"whoever asked for it":             {seen: given(four), why: "Eviction", peers: Peers{picked("a", 0, four)}, budgets: budget(3), want: Budget},
		"room for two":                     {seen: given(four), why: "Eviction", peers: Peers{evicted("a", four)}, budgets: budget(4)},
		"a stopping pod is counted once":   {seen: given(four), why: "Eviction", peers: Peers{evicted("a", four, terminating)}, budgets: budget(3)},
		"so is an unready one":             {seen: given(four), why: "Eviction", peers: Peers{evicted("a", four, unready)}, budgets: budget(3)},
		"another application's pod is not": {seen: given(four), why: "Eviction", peers: Peers{evicted("a", otherApp)}, budgets: budget(3)},
		"an unready pod of a healthy app":  {seen: given(four, unready), why: "Eviction", budgets: budget(2)},
		"of an unhealthy one":              {seen: given(four, unready), why: "Eviction", budgets: budget(1), want: Budget},
		"under AlwaysAllow":                {seen: given(four, unready), why: "Eviction", budgets: budget(1, alwaysAllow)},
		"a pending pod":                    {seen: given(four, inPhase(corev1.PodPending)), why: "Eviction", budgets: budget(1)},
	} {
		t.Run(name, func(t *testing.T) {
			if got := c.seen.Turn(c.why == notice.ReasonEviction, toldOf(c.why), c.peers, c.budgets); got.Kind != c.want || (got.Why == "") != (c.want == 0) {
				t.Errorf("got %+v, want the kind %d", got, c.want)
			}
		})
	}
}

func TestMembersThatAreScaledAwayGoHighestFirst(t *testing.T) {
	for name, c := range map[string]struct {
		pod     string
		why     notice.Reason
		awaited string
	}{
		"the highest":                {pod: "db-10", why: "ScaleDown"},
		"a lower one":                {pod: "db-9", why: "ScaleDown", awaited: "db-10"},
		"also on the way to zero":    {pod: "db-0", why: "ScaleToZero", awaited: "db-10"},
		"an eviction has no order":   {pod: "db-0", why: "Eviction"},
		"a rollout orders by itself": {pod: "db-9", why: "Update"},
	} {
		t.Run(name, func(t *testing.T) {
			seen := given(member(1))
			seen.Pod.Name = c.pod
			expectCause(t, seen.OutOfOrder(toldOf(c.why), []*corev1.Pod{podOf("db-0"), podOf("db-10"), podOf("db-9")}).Why, c.awaited)
		})
	}
}
