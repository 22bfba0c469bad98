package prepare

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/endpoint"
	"postlude.dev/postlude/notice"
)

// Peer is another pod of the namespace whose removal was delayed, and that has yet to stop.
type Peer struct {
	Pod         *corev1.Pod
	Preparation *v1alpha1.Preparation
}

// Peers is a list of those.
type Peers []Peer

func (peers Peers) where(keep func(Peer) bool) Peers {
	return slices.DeleteFunc(slices.Clone(peers), func(p Peer) bool { return !keep(p) })
}

// WithTurn returns the peers whose turn has come.
func (peers Peers) WithTurn() Peers {
	return peers.where(func(p Peer) bool { return p.Preparation.TurnAt != nil })
}

func (peers Peers) alive() Peers {
	return peers.where(func(p Peer) bool { return p.Pod.DeletionTimestamp == nil })
}

func (peers Peers) besides(pod *corev1.Pod) Peers {
	return peers.where(func(p Peer) bool { return controllerOf(p.Pod).UID == controllerOf(pod).UID })
}

// victims returns the peers that the pod's own controller has picked for removal.
func (peers Peers) victims(pod *corev1.Pod) Peers {
	return peers.besides(pod).where(func(p Peer) bool { return !p.Preparation.Eviction && p.Preparation.CalledOff == "" })
}

// Obstacle is why a pod's turn has not come. The zero value lets it prepare.
type Obstacle struct {
	Why  string
	Kind ObstacleKind
}

// ObstacleKind says what a pod does until its turn comes.
type ObstacleKind int

// The kinds of obstacle.
const (
	// Member means that another member of its StatefulSet is preparing. The pod queues.
	Member ObstacleKind = iota + 1
	// Budget means that a disruption budget has no room. The pod may await its replacement.
	Budget
	// OtherVictim means that its owner asks for it only because another pod was refused. Nothing starts.
	OtherVictim
)

// Victims keeps a ReplicaSet to the pods that it picked first. It picks anew at each try, and
// its cache may still count a pod that has been detached. It is zero for any other owner.
func (s Situation) Victims(peers Peers) Obstacle {
	set := s.ReplicaSet()
	if set == nil || ptr.Deref(set.Spec.Replicas, 1) == 0 {
		return Obstacle{}
	}
	switch victims := peers.alive().victims(s.Pod); {
	case len(victims) < s.surplus():
		return Obstacle{}
	case len(victims) > 0:
		return Obstacle{fmt.Sprintf("ReplicaSet %s has picked pod %s already", set.Name, victims[0].Pod.Name), OtherVictim}
	}
	return Obstacle{fmt.Sprintf("ReplicaSet %s has no pod too many, since those that prepare have left it", set.Name), OtherVictim}
}

// Turn says what keeps the pod from preparing beside its peers. budgets are the namespace's, and count only for an eviction.
func (s Situation) Turn(eviction bool, told notice.Notice, peers Peers, budgets []policyv1.PodDisruptionBudget) Obstacle {
	if eviction {
		if why := OverBudget(s.Pod, peers, budgets); why != "" {
			return Obstacle{why, Budget}
		}
	} else if victims := s.Victims(peers); victims.Why != "" {
		return victims
	} else if why := s.overMaxUnavailable(told, peers); why != "" {
		return Obstacle{why, OtherVictim}
	}
	members := peers.alive().besides(s.Pod).where(func(p Peer) bool {
		// One that waits only for room in its budget may be waiting for this very pod to be replaced.
		return endpoint.Serving(s.Pod) || !p.Preparation.Eviction || p.Preparation.ReadyAt == nil
	})
	if s.IsMember() && len(members) > 0 {
		return Obstacle{fmt.Sprintf("members prepare one at a time, and it is the turn of pod %s", members[0].Pod.Name), Member}
	}
	return Obstacle{}
}

// OutOfOrder keeps a StatefulSet's own order, highest ordinal first, among the members that are scaled away.
// Under Parallel the set asks for several at once. siblings are its pods that have not begun to end.
func (s Situation) OutOfOrder(told notice.Notice, siblings []*corev1.Pod) Obstacle {
	if !s.IsMember() || (told.Reason != notice.ReasonScaleDown && told.Reason != notice.ReasonScaleToZero) {
		return Obstacle{}
	}
	highest := slices.MaxFunc(append(slices.Clip(siblings), s.Pod), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	if highest.Name == s.Pod.Name {
		return Obstacle{}
	}
	return Obstacle{fmt.Sprintf("members prepare one at a time, and pod %s comes first", highest.Name), Member}
}

// overMaxUnavailable paces a DaemonSet's rollout. Its controller takes a refused pod for an available one, and asks for another.
func (s Situation) overMaxUnavailable(told notice.Notice, peers Peers) string {
	set := s.DaemonSet()
	if set == nil || told.Reason != notice.ReasonUpdate || set.Spec.UpdateStrategy.RollingUpdate == nil || !endpoint.Serving(s.Pod) {
		return ""
	}
	rolling, nodes, victims := set.Spec.UpdateStrategy.RollingUpdate, set.Status.DesiredNumberScheduled, peers.victims(s.Pod)
	if scaled(rolling.MaxSurge, nodes, 0) > 0 || len(victims) == 0 {
		return ""
	}
	serving := victims.where(func(p Peer) bool { return endpoint.Serving(p.Pod) })
	if len(serving)+int(set.Status.NumberUnavailable) < scaled(rolling.MaxUnavailable, nodes, 1) {
		return ""
	}
	return fmt.Sprintf("DaemonSet %s is at its maxUnavailable, counting pod %s", set.Name, victims[0].Pod.Name)
}

// OverBudget says why the pod may not be evicted, or returns "". It follows the API server's
// rules, and also counts the peers as disrupted, since a refused eviction spends no budget.
func OverBudget(pod *corev1.Pod, peers Peers, budgets []policyv1.PodDisruptionBudget) string {
	budgets = slices.DeleteFunc(slices.Clone(budgets), func(b policyv1.PodDisruptionBudget) bool { return !covers(b, pod) })
	switch {
	case len(budgets) == 0 || kube.Finished(pod) || pod.Status.Phase == corev1.PodPending:
		return ""
	case len(budgets) > 1:
		return fmt.Sprintf("both PodDisruptionBudget %s and %s select the pod, and Kubernetes evicts no such pod", budgets[0].Name, budgets[1].Name)
	}
	budget, status := budgets[0], budgets[0].Status
	alwaysAllow := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	if !endpoint.Serving(pod) && (alwaysAllow || (status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy)) {
		return ""
	}
	leaving := peers.alive().where(func(p Peer) bool { return covers(budget, p.Pod) && endpoint.Serving(p.Pod) })
	switch {
	case status.ObservedGeneration < budget.Generation || status.DisruptionsAllowed <= 0:
		return fmt.Sprintf("PodDisruptionBudget %s allows no disruption", budget.Name)
	case int(status.DisruptionsAllowed) <= len(leaving):
		return fmt.Sprintf("PodDisruptionBudget %s allows no disruption beyond the pods that are preparing, such as %s", budget.Name, leaving[0].Pod.Name)
	}
	return ""
}

func covers(budget policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}
