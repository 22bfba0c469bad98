//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/test/harness"
)

// A plain delete that meets the pod's binding often takes it out of the API at once, with its kubelet still to start it.
func TestAHooksPodThatIsKilledAsItIsBoundStaysForItsKubelet(t *testing.T) {
	e := harness.New(t)
	for i, bound := 0, 0; bound < 20; i++ {
		if i == 500 {
			t.Fatalf("only %d pods were bound before their deletes", bound)
		}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: fmt.Sprint("hook-", i)},
			Spec:       corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "c", Image: "postlude.test/probe:1"}}},
		}
		e.Must(e.Client.Create(e.Ctx, pod))
		var kill errgroup.Group
		kill.Go(func() error { return job.Kill(e.Ctx, e.Client, e.Client, nil, []corev1.Pod{*pod}) })
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "no-kubelet"}}
		err := e.Client.SubResource("binding").Create(e.Ctx, pod.DeepCopy(), binding)
		if e.Must(kill.Wait()); apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			continue
		}
		e.Must(err)
		if bound++; !e.Exists(pod) {
			t.Fatalf("pod %s was given a node, and left the API without a word from it", pod.Name)
		}
		e.Delete(pod, client.GracePeriodSeconds(0))
	}
}
