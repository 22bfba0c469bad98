//go:build e2e

package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// What the sink hears from a pod that stops under the policy, and from one that stops as its author wrote it.
const (
	underThePolicy = "leave own-hook USR1 wipe"
	asWritten      = "own-hook TERM"
)

// keepFlagsSince is the release whose kubectl debug can keep parts of a pod in its copy.
const keepFlagsSince = "1.31"

// copier makes copies of injected pods, each of which tells the sink what has run in it.
type copier struct {
	*harness.Env
	sink *harness.Sink
}

func newCopier(e *harness.Env) copier {
	c := copier{e, e.Sink()}
	const guard = "when: {reasons: [Deletion, Unknown]}"
	e.Policy("p", fmt.Sprintf(`
containers: [{name: app, steps: [{name: leave, %[1]s, exec: {command: [sh, -c, %[2]q]}}], stop: {signal: USR1, mode: Supervisor}}]
deferContainers: [{name: wipe, %[1]s, needs: [], timeout: 60s, container: {image: %[3]q, command: [sh, -c, %[4]q]}}]`,
		guard, c.tell("leave"), harness.ImageBusybox, c.tell("wipe")))
	return c
}

func (c copier) tell(what string) string { return "wget -qO- " + c.sink.URL("/$HOSTNAME/"+what) }

// startOriginal starts a pod whose name is generated, as a ReplicaSet's is.
func (c copier) startOriginal(prefix, spec string) *corev1.Pod {
	c.T.Helper()
	script := fmt.Sprintf("trap '%s; exit' TERM; trap '%s; exit' USR1; echo ready; sleep 1d & wait", c.tell("TERM"), c.tell("USR1"))
	name := c.Kubectl("create", "--output", "jsonpath={.metadata.name}", "--filename", saveManifest(c.Env, fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {generateName: %s-, labels: {postlude.dev/policy: p}}
spec:
  %s
  terminationGracePeriodSeconds: 300
  containers: [{name: app, image: %q, command: [sh, -c, %q], lifecycle: {preStop: {exec: {command: [sh, -c, %q]}}}}]`,
		prefix, spec, harness.ImageBusybox, script, c.tell("own-hook"))))
	return c.AwaitPod(name)
}

func (c copier) debug(original *corev1.Pod, name string, flags ...string) *corev1.Pod {
	c.T.Helper()
	c.Kubectl(append([]string{"debug", original.Name, "--copy-to", name, "--same-node", "--container", "app", "--image", harness.ImageBusybox}, flags...)...)
	return c.Pod(name)
}

// labelledCopy keeps the pod's labels and annotations.
func (c copier) labelledCopy(original *corev1.Pod) *corev1.Pod {
	c.T.Helper()
	if c.AtLeast(keepFlagsSince) {
		return c.debug(original, "labelled", "--profile=general", "--keep-labels", "--keep-annotations")
	}
	return c.createAgain(original, original.Labels)
}

// createAgain creates the pod as it was read, under a new name that is generated like its own.
func (c copier) createAgain(original *corev1.Pod, labels map[string]string) *corev1.Pod {
	c.T.Helper()
	pod := original.DeepCopy()
	pod.Name, pod.ResourceVersion, pod.Labels = "", "", labels
	return createPod(c.Env, pod)
}

// expectStops deletes the pods, and checks what has run in each.
func (c copier) expectStops(want map[*corev1.Pod]string) {
	c.T.Helper()
	for pod := range want {
		awaitLogged(c.Env, c.AwaitPod(pod.Name), "app", "ready")
		c.Delete(pod)
	}
	for pod, wanted := range want {
		c.AwaitGone(pod)
		var ran []string
		for _, request := range c.sink.Requests("") {
			if path.Dir(request.Path) == "/"+pod.Name {
				ran = append(ran, path.Base(request.Path))
			}
		}
		if got := strings.Join(ran, " "); got != wanted {
			c.T.Errorf("%s ran %q, want %q", pod.Name, got, wanted)
		}
	}
}

func TestCopyRunsOnlyThePolicyThatClaimsIt(t *testing.T) {
	c := newCopier(harness.New(t))
	original := c.startOriginal("app", "")
	missing := map[string]string{v1alpha1.LabelPolicy: "missing"}
	want := map[*corev1.Pod]string{
		c.debug(original, "plain"):       asWritten,
		c.createAgain(original, nil):     asWritten,
		c.createAgain(original, missing): asWritten,
		original:                         underThePolicy,
	}
	if c.AtLeast(keepFlagsSince) {
		want[c.debug(original, "annotated", "--profile=general", "--keep-annotations")] = asWritten
		want[c.debug(original, "labelled", "--profile=general", "--keep-labels")] = underThePolicy
		want[c.debug(c.startOriginal("installed", c.CopyAgent()), "no-installer", "--profile=general", "--keep-init-containers=false")] = asWritten
		// With only this flag, kubectl keeps the labels unasked.
		said := c.Run("sh", "-c", `kubectl "$@" 2>&1`, "-", "debug", "--namespace", c.Namespace, original.Name, "--copy-to=new-image", "--set-image=app="+harness.ImageBusybox)
		expectText(c.Env, "what kubectl printed", said, "deleting it runs the policy's work")
		want[c.Pod("new-image")] = underThePolicy
	}
	c.Patch(original, dropPolicyLabel) // That does not make it a copy.
	c.expectStops(want)
}

func TestCopyWithoutAPolicyLosesTheFinalizer(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", cleanupToSink)
	original := createUnscheduled(e, "p", "original")
	copied := createPod(e, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "copy", Finalizers: original.Finalizers}, Spec: original.Spec})
	if !slices.Contains(original.Finalizers, v1alpha1.FinalizerCleanup) || len(copied.Finalizers) > 0 {
		t.Errorf("the original has the finalizers %v, and its copy %v", original.Finalizers, copied.Finalizers)
	}
	e.Patch(original, dropPolicyLabel)
}

// copiedInAnOutage leaves it to the agent to see that it is in a copy, whether or not the controller answers at the end.
func copiedInAnOutage(e *harness.Env, next func()) {
	c := newCopier(e)
	original := c.startOriginal("app", "")
	next()
	plain, labelled := c.debug(original, "plain"), c.labelledCopy(original)
	if !harness.IsInjected(plain) {
		e.T.Fatal("the copy has lost the agent, so Postlude cannot have been down")
	}
	c.expectStops(map[*corev1.Pod]string{c.createAgain(original, nil): asWritten})
	next()
	policy := &v1alpha1.TerminationPolicy{}
	e.Await("the labelled copy to count as unprotected", "p", policy, func() bool {
		return policy.Status.UnprotectedPods == 1 && policy.Status.CurrentPods == 1
	})
	c.expectStops(map[*corev1.Pod]string{plain: asWritten, labelled: asWritten, original: underThePolicy})
	for _, action := range e.AwaitRecord(labelled).Status.Actions {
		if action.Result != v1alpha1.ResultMissed {
			e.T.Errorf("the copy's record has %s as %s: %s", action.Name, action.Result, action.Message)
		}
	}
}
