//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// prepareOf is the part of a policy with these prepare hooks.
func prepareOf(hooks ...string) string { return "prepare: [" + strings.Join(hooks, ", ") + "]\n" }

// undoAt is the field of a prepare hook whose undo posts to a path of the sink.
func undoAt(path string) string {
	return fmt.Sprintf("undo: {http: {service: {name: sink, port: 80}, path: %s}}", path)
}

// answerNotYet keeps the hooks that call a path of the sink running, until [answerDone].
func answerNotYet(s *harness.Sink, path string) {
	s.Script(path, sink.Answer{Status: http.StatusAccepted, Header: map[string]string{"Retry-After": "1"}})
}

func answerDone(s *harness.Sink, path string) { s.Script(path, sink.Answer{}) }

// attemptsAt returns the notices that have reached a path of the sink: the first of each attempt to remove a pod, oldest first.
func attemptsAt(e *harness.Env, s *harness.Sink, path string) (attempts []notice.Notice) {
	e.T.Helper()
	for _, request := range s.Requests(path) {
		if told := noticeIn(e, request); !slices.ContainsFunc(attempts, func(other notice.Notice) bool { return other.ID == told.ID }) {
			attempts = append(attempts, told)
		}
	}
	return attempts
}

// awaitPrepareHook waits until a prepare hook of the pod has a result, such as Running.
func awaitPrepareHook(e *harness.Env, pod *corev1.Pod, name string, result v1alpha1.Result) *v1alpha1.Termination {
	e.T.Helper()
	return e.AwaitRecordThat(pod, fmt.Sprintf("shows hook %s as %s", name, result), func(r *v1alpha1.Termination) bool {
		return slices.ContainsFunc(r.Status.Actions, func(a v1alpha1.Action) bool {
			return a.Stage == v1alpha1.StagePrepare && a.Name == name && a.Result == result
		})
	})
}

// expectServing checks that each of these very pods is still ready, and has not been deleted.
func expectServing(e *harness.Env, pods ...*corev1.Pod) {
	e.T.Helper()
	for _, pod := range pods {
		if now := e.Pod(pod.Name); now.UID != pod.UID || !harness.IsReady(now) {
			e.T.Fatalf("%s no longer serves: it is %s, and the pod of that name was deleted at %v", pod.Name, now.Status.Phase, now.DeletionTimestamp)
		}
	}
}

func isDetached(pod *corev1.Pod) bool { return pod.Annotations[v1alpha1.AnnotationDetached] != "" }

// awaitSettled waits until the selector matches exactly count pods, all ready and none detached, and returns them.
func awaitSettled(e *harness.Env, selector string, count int) (pods []*corev1.Pod) {
	e.T.Helper()
	e.Eventually(fmt.Sprintf("%d ready pods with %s, and no other", count, selector), func() error {
		pods = e.Pods(selector)
		for _, pod := range pods {
			if !harness.IsReady(pod) || isDetached(pod) {
				return fmt.Errorf("%s is ready: %t, and detached: %t", pod.Name, harness.IsReady(pod), isDetached(pod))
			}
		}
		if len(pods) != count {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return pods
}
