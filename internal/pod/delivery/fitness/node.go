// Package fitness decides how a pod gets the agent, from what is known of the API server and of each node.
//
// A Node shows its versions, but neither its kubelet's feature gates nor its mount options.
// So versions only rule a node out, and a delivery works on it once a trial pod has run there.
package fitness

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/pod/inject"
)

// Outcome says whether a delivery works.
type Outcome string

// The outcomes.
const (
	Untried Outcome = ""
	Works   Outcome = "Works"
	Fails   Outcome = "Fails"
	// Stalled is a trial that has shown nothing in time, and goes on.
	Stalled Outcome = "Stalled"
)

// Verdict is what is known of one delivery in one place.
type Verdict struct {
	Outcome Outcome   `json:"outcome"`
	Why     string    `json:"why,omitempty"`
	At      time.Time `json:"at"`
}

func (v Verdict) isFinal() bool { return v.Outcome == Works || v.Outcome == Fails }

// Trials is what is stored for a node.
type Trials struct {
	// Setup is the node's [SetupOf] at the time. The verdicts hold for no other.
	Setup    string                      `json:"setup"`
	Verdicts map[inject.Delivery]Verdict `json:"verdicts"`
}

// SetupOf changes when a node is replaced, rebooted or upgraded.
func SetupOf(node *corev1.Node) string {
	info := node.Status.NodeInfo
	sum := sha256.Sum256([]byte(strings.Join([]string{string(node.UID), info.BootID, info.KubeletVersion, info.ContainerRuntimeVersion}, "\n")))
	return fmt.Sprintf("%x", sum[:8])
}

// Node is a node with what is known of it.
type Node struct {
	*corev1.Node
	Verdicts map[inject.Delivery]Verdict
}

// Assess combines a node's versions with its trials.
func Assess(node *corev1.Node, stored Trials) Node {
	n := Node{Node: node, Verdicts: map[inject.Delivery]Verdict{}}
	if stored.Setup == SetupOf(node) {
		maps.Copy(n.Verdicts, stored.Verdicts)
	}
	if why := ruledOut(node); why != "" {
		n.Verdicts[inject.Mounted] = Verdict{Outcome: Fails, Why: why}
	}
	return n
}

// firstWithImageVolumes has the first version of each runtime that mounts them.
var firstWithImageVolumes = map[string]string{"containerd": "2.1", "cri-o": "1.31"}

// firstKubernetes is the first version whose Pod Security allows image volumes under restricted. No API server is older than its kubelets.
const firstKubernetes = "1.33"

// ruledOut says why the node's versions show that it cannot mount the agent, or returns "".
func ruledOut(node *corev1.Node) string {
	info := node.Status.NodeInfo
	runtime, its, _ := strings.Cut(info.ContainerRuntimeVersion, "://")
	switch first, known := firstWithImageVolumes[runtime]; {
	case runtime == "" && !isReady(node):
		return "" // It has yet to say.
	case !known:
		return fmt.Sprintf("its runtime %q is not known to have image volumes", info.ContainerRuntimeVersion)
	case isBefore(its, first):
		return fmt.Sprintf("it has %s %s, and image volumes need %s", runtime, its, first)
	case isBefore(info.KubeletVersion, firstKubernetes):
		return fmt.Sprintf("it has kubelet %s, and Postlude uses image volumes from %s", info.KubeletVersion, firstKubernetes)
	}
	return ""
}

func isBefore(its, first string) bool {
	parsed, err := version.ParseGeneric(its)
	return err == nil && parsed.LessThan(version.MustParseGeneric(first))
}

func isReady(node *corev1.Node) bool { return kube.ReadyCondition(node).Status == corev1.ConditionTrue }

// IsLinux reports whether pods with the agent can run on the node at all.
func IsLinux(node *corev1.Node) bool {
	system, labelled := node.Labels[corev1.LabelOSStable]
	return !labelled || system == string(corev1.Linux)
}

// takesTrials is false for a node that may be draining, and for a virtual one, where a pod can cost money.
func takesTrials(node *corev1.Node) bool {
	_, known := firstWithImageVolumes[kube.Runtime(node)]
	return IsLinux(node) && isReady(node) && !node.Spec.Unschedulable && (known || kube.Runtime(node) == "docker")
}
