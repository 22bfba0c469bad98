package harness

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
)

const (
	// SystemNamespace is where Postlude is installed.
	SystemNamespace = "postlude-system"

	controllerName     = "postlude"
	controllerReplicas = 2
)

func (e *Env) controller() (*appsv1.Deployment, error) {
	deployment := &appsv1.Deployment{}
	return deployment, e.In(SystemNamespace).TryGet(controllerName, deployment)
}

func (e *Env) controllerPods() ([]*corev1.Pod, error) {
	deployment, err := e.controller()
	if err != nil {
		return nil, err
	}
	return e.In(SystemNamespace).pods(metav1.FormatLabelSelector(deployment.Spec.Selector))
}

// ControllerPods returns the controller's pods.
func (e *Env) ControllerPods() []*corev1.Pod {
	e.T.Helper()
	pods, err := e.controllerPods()
	e.Must(err)
	return pods
}

func (e *Env) scaleController(replicas int) {
	e.T.Helper()
	e.requireExclusive("scaling the controller")
	deployment, err := e.controller()
	e.Must(err)
	e.Patch(deployment, fmt.Sprintf("spec: {replicas: %d}", replicas))
}

// StopController scales the controller to zero and waits until its pods are gone. It returns when the test ends.
func (e *Env) StopController() {
	e.T.Helper()
	e.scaleController(0)
	e.T.Cleanup(e.StartController)
	e.Eventually("the controller to stop", func() error {
		pods, err := e.controllerPods()
		if len(pods) > 0 {
			return fmt.Errorf("it has %d pods", len(pods))
		}
		return err
	})
}

// StartController undoes [Env.StopController].
func (e *Env) StartController() {
	e.T.Helper()
	e.scaleController(controllerReplicas)
	e.AwaitController()
}

// KillController sends SIGKILL to every replica, and has the pods replaced so that no restart backoff builds up.
// It does not wait for their return, except when the test ends.
func (e *Env) KillController() {
	e.T.Helper()
	e.requireExclusive("killing the controller")
	e.T.Cleanup(e.AwaitController)
	pods := e.ControllerPods()
	for _, pod := range pods {
		for _, container := range pod.Status.ContainerStatuses {
			if container.State.Running == nil {
				continue
			}
			id := strings.TrimPrefix(container.ContainerID, "containerd://")
			if _, err := e.TryOn(pod.Spec.NodeName, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL", id); err != nil {
				e.T.Logf("%s had stopped already: %v", pod.Name, err)
			}
		}
	}
	for _, pod := range pods {
		e.Must(client.IgnoreNotFound(e.Client.Delete(e.Ctx, pod, client.GracePeriodSeconds(0))))
	}
}

// AwaitController waits until every replica is Ready and one of them leads, which shows in a new policy's status.
func (e *Env) AwaitController() {
	e.T.Helper()
	system := e.In(SystemNamespace)
	deployment, err := e.controller()
	e.Must(err)
	system.AwaitPods(metav1.FormatLabelSelector(deployment.Spec.Selector), int(*deployment.Spec.Replicas))
	canary := &v1alpha1.TerminationPolicy{ObjectMeta: metav1.ObjectMeta{GenerateName: "canary-", Namespace: SystemNamespace}}
	e.Eventually("the webhooks to admit a policy", func() error { return e.Client.Create(e.Ctx, canary) })
	system.AwaitPolicy(canary.Name)
	e.Delete(canary)
}
