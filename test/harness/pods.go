package harness

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// IsReady reports whether a pod is Ready and not terminating.
func IsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Pod returns the named pod as it is now.
func (e *Env) Pod(name string) *corev1.Pod {
	e.T.Helper()
	pod := &corev1.Pod{}
	e.Get(name, pod)
	return pod
}

// AwaitPod waits until a pod of this name is Ready and not terminating.
func (e *Env) AwaitPod(name string) *corev1.Pod {
	e.T.Helper()
	pod := &corev1.Pod{}
	e.Await("pod "+name+" to be ready", name, pod, func() bool { return IsReady(pod) })
	return pod
}

// Pods returns the pods that match a label selector, such as "app=web", by name.
func (e *Env) Pods(selector string) []*corev1.Pod {
	e.T.Helper()
	pods, err := e.pods(selector)
	e.Must(err)
	return pods
}

func (e *Env) pods(selector string) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := e.Client.List(e.Ctx, &list, &client.ListOptions{Namespace: e.Namespace, Raw: &metav1.ListOptions{LabelSelector: selector}})
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, err
}

// AwaitPods waits until exactly count pods that match the selector are Ready and not terminating, and returns those.
func (e *Env) AwaitPods(selector string, count int) []*corev1.Pod {
	e.T.Helper()
	var ready []*corev1.Pod
	e.Eventually(fmt.Sprintf("%d ready pods with %s", count, selector), func() error {
		pods, err := e.pods(selector)
		if err != nil {
			return err
		}
		ready = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !IsReady(pod) })
		if len(ready) != count {
			return fmt.Errorf("there are %d", len(ready))
		}
		return nil
	})
	return ready
}

// Evict removes a pod through the Eviction API, and does not wait for it to go.
func (e *Env) Evict(pod *corev1.Pod) {
	e.T.Helper()
	e.Must(e.Client.SubResource("eviction").Create(e.Ctx, pod, &policyv1.Eviction{}))
}

// Exec runs a command in a pod's default container and returns its standard output.
func (e *Env) Exec(pod string, command ...string) string {
	e.T.Helper()
	return e.Kubectl(append([]string{"exec", pod, "--"}, command...)...)
}

// Logs returns what a container has printed. The name may be empty if the pod has only one.
func (e *Env) Logs(pod, container string) string {
	e.T.Helper()
	logs, err := e.Clientset.CoreV1().Pods(e.Namespace).GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(e.Ctx)
	e.Must(err)
	return string(logs)
}

// Events returns the events about an object, which may be gone.
func (e *Env) Events(object client.Object) []corev1.Event {
	e.T.Helper()
	var events corev1.EventList
	e.Must(e.Client.List(e.Ctx, &events, client.InNamespace(object.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(object.GetUID())}))
	return events.Items
}

// Warnings returns an object's Warning events, each as "Reason: message".
func (e *Env) Warnings(object client.Object) []string {
	e.T.Helper()
	var warnings []string
	for _, event := range e.Events(object) {
		if event.Type == corev1.EventTypeWarning {
			warnings = append(warnings, event.Reason+": "+event.Message)
		}
	}
	return warnings
}

// AwaitEvent waits for an event about an object with this reason.
func (e *Env) AwaitEvent(object client.Object, reason string) corev1.Event {
	e.T.Helper()
	var found corev1.Event
	e.Eventually("the event "+reason+" of "+object.GetName(), func() error {
		var others []string
		for _, found = range e.Events(object) {
			if found.Reason == reason {
				return nil
			}
			others = append(others, found.Reason)
		}
		return fmt.Errorf("there are only %v", others)
	})
	return found
}
