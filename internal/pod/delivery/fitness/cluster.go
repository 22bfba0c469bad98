package fitness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/inject"
)

// Auto is the mode that leaves the choice to Postlude. The other modes are the API's two deliveries.
const Auto v1alpha1.AgentDelivery = "Auto"

// IsMode reports whether the text is a value of the chart's agent.delivery.
func IsMode(text string) bool {
	return slices.Contains([]v1alpha1.AgentDelivery{Auto, v1alpha1.DeliveryImageVolume, v1alpha1.DeliveryInitContainer}, v1alpha1.AgentDelivery(text))
}

// Cluster is all that the choice depends on, besides the pod.
type Cluster struct {
	Mode v1alpha1.AgentDelivery
	// APIServer says whether it keeps a pod's image volumes. With its gate off, it drops them silently.
	APIServer Verdict
	// Nodes are the Linux nodes.
	Nodes []Node
}

func (c Cluster) mayMount() bool {
	return c.Mode != v1alpha1.DeliveryInitContainer && c.APIServer.Outcome == Works
}

func (c Cluster) alwaysMounts() bool { return c.mayMount() && c.Mode == v1alpha1.DeliveryImageVolume }

// Choose returns the best delivery that works on every node that the pod can be scheduled on.
func (c Cluster) Choose(pod *corev1.Pod) inject.Delivery {
	if c.alwaysMounts() {
		return inject.Mounted
	}
	nodes := c.nodesFor(pod)
	// A trial shows nothing about another runtime handler, or about user namespaces, with which containerd 2.1 cannot mount an image.
	likeTrial := pod.Spec.RuntimeClassName == nil && ptr.Deref(pod.Spec.HostUsers, true)
	switch {
	case c.mayMount() && likeTrial && len(nodes) > 0 && !slices.ContainsFunc(nodes, with(inject.Mounted, Untried, Fails, Stalled)):
		return inject.Mounted
	case slices.ContainsFunc(nodes, with(inject.Copied, Fails)):
		return inject.CopiedToMemory
	}
	return inject.Copied
}

func with(delivery inject.Delivery, outcomes ...Outcome) func(Node) bool {
	return func(n Node) bool { return slices.Contains(outcomes, n.Verdicts[delivery].Outcome) }
}

// nodesFor lists the nodes that the pod may get. One that fits none awaits a new node, for which those with a verdict stand in.
func (c Cluster) nodesFor(pod *corev1.Pod) []Node {
	where := func(holds func(Node) bool) []Node {
		return slices.DeleteFunc(slices.Clone(c.Nodes), func(n Node) bool { return !holds(n) })
	}
	if name := pod.Spec.NodeName; name != "" {
		return where(func(n Node) bool { return n.Name == name })
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	ownRules := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName) != corev1.DefaultSchedulerName
	nodes := where(func(n Node) bool {
		// A node that is only waiting for its trial counts once it takes pods. An unfit one counts already.
		unfit := with(inject.Mounted, Fails, Stalled)(n) || with(inject.Copied, Fails)(n)
		if unfit && ownRules {
			return true
		}
		matches, _ := affinity.Match(n.Node) // The API server refuses a pod whose selector is invalid.
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), n.Spec.Taints, pod.Spec.Tolerations, func(t *corev1.Taint) bool {
			return t.Effect != corev1.TaintEffectPreferNoSchedule && (!unfit || !isPassing(t))
		}, true)
		return matches && !repelled
	})
	if len(nodes) == 0 {
		return where(with(inject.Mounted, Works, Fails, Stalled))
	}
	return nodes
}

// isPassing reports whether Kubernetes lifts the taint by itself, or with an uncordon.
func isPassing(taint *corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/")
}

// NextTrial returns the delivery to try on the node now, or "".
func (c Cluster) NextTrial(n Node) inject.Delivery {
	switch {
	case c.alwaysMounts() || !takesTrials(n.Node):
		return ""
	case c.mayMount() && !n.Verdicts[inject.Mounted].isFinal():
		return inject.Mounted
	case !n.Verdicts[inject.Copied].isFinal():
		return inject.Copied
	}
	return ""
}

// Status says what a pod gets that can run on any node. Every policy carries it, so it
// changes as seldom as it can: it passes over the seconds in which a new node is tried, and names only the oldest unfit node.
func (c Cluster) Status() v1alpha1.AgentStatus {
	why := c.whyNotMounted()
	switch {
	case why == "" && c.Mode == Auto:
		return v1alpha1.AgentStatus{Delivery: v1alpha1.DeliveryImageVolume, Message: "Every Linux node that has been tried runs the agent from an image volume"}
	case why == "":
		return v1alpha1.AgentStatus{Delivery: v1alpha1.DeliveryImageVolume, Message: "The chart's agent.delivery is ImageVolume"}
	}
	if n, found := c.oldest(with(inject.Copied, Fails)); found {
		why += fmt.Sprintf(". Node %s cannot execute it from an emptyDir on disk, so pods that may run there keep it in memory", n.Name)
	}
	return v1alpha1.AgentStatus{Delivery: v1alpha1.DeliveryInitContainer, Message: why}
}

func (c Cluster) whyNotMounted() string {
	switch {
	case c.Mode == v1alpha1.DeliveryInitContainer:
		return "The chart's agent.delivery is InitContainer"
	case !c.mayMount():
		return c.APIServer.Why
	case c.alwaysMounts():
		return ""
	}
	n, unfit := c.oldest(with(inject.Mounted, Fails, Stalled))
	switch someWork := slices.ContainsFunc(c.Nodes, with(inject.Mounted, Works)); {
	case unfit && someWork:
		return fmt.Sprintf("Only pods that cannot run on nodes like %s get the agent from an image volume: %s", n.Name, n.Verdicts[inject.Mounted].Why)
	case unfit:
		return fmt.Sprintf("Node %s does not run the agent from an image volume: %s", n.Name, n.Verdicts[inject.Mounted].Why)
	case !someWork:
		return "No node has been tried yet"
	}
	return ""
}

func (c Cluster) oldest(holds func(Node) bool) (oldest Node, found bool) {
	for _, n := range c.Nodes {
		if holds(n) && (!found || cmp.Or(n.CreationTimestamp.Compare(oldest.CreationTimestamp.Time), cmp.Compare(n.Name, oldest.Name)) < 0) {
			oldest, found = n, true
		}
	}
	return oldest, found
}
