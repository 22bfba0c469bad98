package forecast

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/notice"
)

const preparingPolicy = `
spec:
  prepare:
  - {name: surge, when: {reasons: [Eviction]}, awaitReplacement: {}}
  - {name: leave, when: {reasons: [ScaleDown]}, timeout: 2h, http: {pod: {port: 80}}}
  - {name: drain, when: {reasons: [Update]}, http: {pod: {port: 80}}}
  cleanup: [{name: wipe, when: {reasons: [ScaleDown]}, job: {}}]`

func runningUnder(kind string, object metav1.Object) prepare.Situation {
	owner := reason.Owner{Owner: v1alpha1.Owner{APIVersion: "apps/v1", Kind: kind, Name: "db"}, State: reason.Live, Object: object}
	return prepare.OfTemplate(reason.Evidence{Pod: &corev1.Pod{}, Owners: []reason.Owner{owner}})
}

func TestWhichRemovalsAreDelayed(t *testing.T) {
	hooks := parse[v1alpha1.TerminationPolicy](t, preparingPolicy).Spec.Prepare
	down, onHost := runningUnder("StatefulSet", &appsv1.StatefulSet{}), runningUnder("StatefulSet", &appsv1.StatefulSet{})
	down.Pod.Status.Phase, onHost.Pod.Spec.HostNetwork = corev1.PodPending, true
	for name, tc := range map[string]struct {
		situation prepare.Situation
		want      string
	}{
		"a Deployment":       {runningUnder("Deployment", &appsv1.Deployment{}), "ScaleDown true [leave 2h]; Update true [drain 5m]; Eviction true [surge 5m]; "},
		"a member":           {runningUnder("StatefulSet", &appsv1.StatefulSet{}), "ScaleDown true [leave 2h]; Update true [drain 5m]; Eviction false [surge skipped]; "},
		"a member is down":   {down, "ScaleDown true [leave 2h]; Update false [drain missed]; Eviction false [surge skipped]; "},
		"the host's network": {onHost, "ScaleDown true [leave missed]; Update true [drain missed]; Eviction false [surge skipped]; "},
		"a bare ReplicaSet":  {runningUnder("ReplicaSet", &appsv1.ReplicaSet{}), "ScaleDown false [leave missed]; Update false [drain missed]; Eviction false [surge skipped]; "},
	} {
		var got string
		for _, removal := range Removals(hooks, tc.situation) {
			if removal.Delayed || len(removal.Hooks) > 0 {
				got += fmt.Sprintf("%s %t %v; ", removal.Reason, removal.Delayed, brief(removal.Hooks))
			}
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestCleanupNeedsThePrepareHookThatADeleteGoesWithout(t *testing.T) {
	policy, s := parse[v1alpha1.TerminationPolicy](t, preparingPolicy), runningUnder("StatefulSet", &appsv1.StatefulSet{})
	expected := Notice{Reason: notice.ReasonScaleDown, Intention: notice.IntentionNoRestart}
	for deleted, want := range map[bool][]string{
		false: {"surge skipped", "leave 2h", "drain skipped", "wipe<leave 5m"},
		true:  {"surge skipped", "leave missed", "drain skipped", "wipe<leave missed"},
	} {
		got, _ := ForPod(s.Pod, policy, expected, Prepare(policy.Spec.Prepare, s, expected, deleted)...)
		if diff := cmp.Diff(want, brief(got.Actions)); diff != "" {
			t.Errorf("deleted is %t: %s", deleted, diff)
		}
	}
}
