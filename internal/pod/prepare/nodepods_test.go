package prepare

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
)

func TestWhichPodsOfItsNodeAnAgentAwaits(t *testing.T) {
	under := func(uid types.UID, namespace, policy string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Namespace: namespace, Labels: map[string]string{v1alpha1.LabelPolicy: policy}}}
	}
	agent, twin := under("agent", "system", "p"), under("twin", "system", "p")
	for name, tc := range map[string]struct {
		selected []corev1.Pod
		awaited  bool
	}{
		"a client that is stopping": {[]corev1.Pod{agent, {ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}}, true},
		"a client that has stopped": {[]corev1.Pod{{Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}}, false},
		"itself":                    {[]corev1.Pod{agent}, false},
		"a hook's pod":              {[]corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelSubjectUID: "agent"}}}}, false},
		"a mirror pod":              {[]corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}}}}, false},
		"a DaemonSet's pod":         {[]corev1.Pod{{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}}}}, false},

		"a pod of its policy that would wait for it in turn": {[]corev1.Pod{agent, twin}, false},
		"a pod of its policy that would not":                 {[]corev1.Pod{twin}, true},
		"a pod of another namespace's policy of that name":   {[]corev1.Pod{agent, under("other", "shop", "p")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			if got := AwaitedNodePods(&agent, tc.selected); strings.HasSuffix(got, ": 1") != tc.awaited || (got != "") != tc.awaited {
				t.Errorf("it waits for %q", got)
			}
		})
	}
}
