package upgrade

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// keptServices has one Service deleted before the upgrade and one after it, while their pod is terminating.
func keptServices(e *harness.Env, next func()) {
	early, late := &corev1.Service{}, &corev1.Service{}
	for _, name := range []string{"early", "late"} {
		e.Applyf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {selector: {app: app}, ports: [{port: 8080}]}", name)
	}
	e.Policy("p", "keep: [{kind: Service, name: early, timeout: 15m}, {kind: Service, name: late}]")
	e.Get("early", early)
	e.Get("late", late)
	pod := startPod(e, shell("app", "trap 'until [ -e /tmp/go ]; do sleep 1; done; exit 0' TERM; httpd -p 8080 -h /etc; sleep 1d & wait"))
	// A foreground delete takes a Service's own EndpointSlices, so only a stand-in can make it answer.
	deleteAndAsk := func(service *corev1.Service) {
		e.Delete(service, client.PropagationPolicy(metav1.DeletePropagationForeground))
		awaitStandIn(e, service)
	}
	e.Delete(pod)
	deleteAndAsk(early)
	next()
	awaitStandIn(e, early)
	deleteAndAsk(late)
	_, _ = e.TryKubectl("exec", pod.Name, "--", "touch", "/tmp/go") // The command may die with its container.
	expectEnd(e, pod, v1alpha1.PhaseSucceeded, "Deletion")
	e.AwaitGone(early)
	e.AwaitGone(late)
	e.Eventually("the stand-ins to go", func() error {
		if left := e.Kubectl("get", "endpointslices", "--output", "name"); left != "" {
			return fmt.Errorf("there is still %s", left)
		}
		return nil
	})
}

// awaitStandIn waits until a Service has no EndpointSlice but Postlude's, and answers the pod "app".
func awaitStandIn(e *harness.Env, service *corev1.Service) {
	e.T.Helper()
	e.Eventually("Service "+service.Name+" to answer through its stand-in", func() error {
		if own := e.Kubectl("get", "endpointslices", "--output", "name",
			"--selector", "kubernetes.io/service-name="+service.Name+",!"+v1alpha1.LabelStandIn); own != "" {
			return fmt.Errorf("it still has %s", own)
		}
		_, err := e.TryKubectl("exec", "app", "--", "timeout", "2", "wget", "-qO-", "http://"+service.Name+":8080/passwd")
		return err
	})
}
