package httpcall

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/internal/kube"
)

func TestACallToAPodReachesOnlyThatPod(t *testing.T) {
	other := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "other"}}
	finished := corev1.Pod{ObjectMeta: other.ObjectMeta, Status: corev1.PodStatus{Phase: corev1.PodFailed}}
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		node   kube.NodeState
		others []corev1.Pod
		want   string
	}{
		"running":                    {want: "10.0.0.7:8080"},
		"its address had an heir":    {others: []corev1.Pod{other}, want: "another pod"},
		"its address had a forebear": {others: []corev1.Pod{finished}, want: "10.0.0.7:8080"},
		"its node is cut off":        {node: kube.NodeUnreachable, want: "does not report"},
		"finished":                   {change: func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, want: "not running"},
		"deleted":                    {change: func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{} }, want: "not running"},
		"on the host's network":      {change: func(p *corev1.Pod) { p.Spec.HostNetwork = true }, want: "not an address"},
		"with its node's address":    {change: func(p *corev1.Pod) { p.Status.HostIP = p.Status.PodIP }, want: "not an address"},
		"with a loopback address":    {change: func(p *corev1.Pod) { p.Status.PodIP = "127.0.0.1" }, want: "not an address"},
		"its sandbox has stopped": {change: func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse}}
		}, want: "not running"},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: "ours"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "admin", ContainerPort: 8080}}}}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.7"},
		}
		if c.change != nil {
			c.change(pod)
		}
		address, err := podAddress(pod, c.node, append(c.others, *pod), intstr.FromString("admin"))
		if got := fmt.Sprint(address, err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
