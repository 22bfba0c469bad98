package podwebhook

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestWhichHooksDelayASuccessor(t *testing.T) {
	old, reinstalled := v1alpha1.Owner{Kind: "DaemonSet", Name: "db", UID: "1"}, v1alpha1.Owner{Kind: "DaemonSet", Name: "db", UID: "2"}
	policy := &v1alpha1.TerminationPolicy{Spec: v1alpha1.TerminationPolicySpec{Cleanup: []v1alpha1.Hook{{Name: "wipe", When: &v1alpha1.When{}}, {Name: "always"}}}}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{"n1"}}},
		}}},
	}}}}
	running := v1alpha1.Action{Name: "wipe", Result: v1alpha1.ResultRunning, Job: "wipe-1"}
	for name, c := range map[string]struct {
		reason, node string
		owner        v1alpha1.Owner
		action       v1alpha1.Action
		delays       bool
	}{
		"one that is about to be cancelled":  {"OwnerDeletion", "n1", reinstalled, running, true},
		"also where the node matches again":  {"NodeMismatch", "n1", old, running, true},
		"one that is being killed":           {"Update", "n1", reinstalled, v1alpha1.Action{Name: "wipe", Result: v1alpha1.ResultCancelled, Job: "wipe-1"}, true},
		"not one that has stopped":           {"Update", "n1", reinstalled, v1alpha1.Action{Name: "wipe", Result: v1alpha1.ResultCancelled}, false},
		"nor one on another node":            {"OwnerDeletion", "n2", reinstalled, running, false},
		"nor one for a rollout":              {"Update", "n1", old, running, false},
		"nor one that runs for every reason": {"OwnerDeletion", "n1", reinstalled, v1alpha1.Action{Name: "always", Result: v1alpha1.ResultRunning, Job: "always-1"}, false},
		"nor under the very owner that went": {"OwnerDeletion", "n1", old, running, false},
	} {
		c.action.Stage = v1alpha1.StageCleanup
		rec := &v1alpha1.Termination{Spec: v1alpha1.TerminationSpec{NodeName: c.node}, Status: v1alpha1.TerminationStatus{
			Notice: v1alpha1.Notice{Reason: c.reason}, Owners: []v1alpha1.Owner{old}, Actions: []v1alpha1.Action{c.action},
		}}
		if refusal := (successor{pod, []v1alpha1.Owner{c.owner}}).endangeredBy(rec, policy); (refusal != "") != c.delays {
			t.Errorf("%s: got %q", name, refusal)
		}
	}
}
