//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/test/harness"
)

const (
	// servesHooks is the program of a witness that answers its own hooks.
	servesHooks = "command: [/probe, serve]"
	// endlessLeave calls such a witness, which says "not yet" for ever.
	endlessLeave = `{name: leave, http: {pod: {port: 8080}, path: "/leave?status=202"}}`
)

// refusalOf is what every refusal must say.
func refusalOf(pod *corev1.Pod, hook string) []string {
	return []string{fmt.Sprintf("hook %q", hook), fmt.Sprintf("kubectl postlude release pod/%s -n %s", pod.Name, pod.Namespace)}
}

// tryEvict evicts whichever pod has this one's name, as kubectl does, unless the options name a UID.
func tryEvict(e *harness.Env, pod *corev1.Pod, options metav1.DeleteOptions) error {
	return e.Client.SubResource("eviction").Create(e.Ctx, pod.DeepCopy(), &policyv1.Eviction{DeleteOptions: &options})
}

func thisVeryPod(pod *corev1.Pod) metav1.DeleteOptions {
	return *metav1.NewPreconditionDeleteOptions(string(pod.UID))
}

// evictInVain asks once, and expects to be told to wait for the hook.
func evictInVain(e *harness.Env, pod *corev1.Pod, hook string) {
	e.T.Helper()
	err := tryEvict(e, pod, thisVeryPod(pod))
	if !apierrors.IsTooManyRequests(err) {
		e.T.Fatalf("the eviction of %s was not answered with 429, but: %v", pod.Name, err)
	}
	expectRefusal(e, "the eviction of "+pod.Name, err, refusalOf(pod, hook)...)
}

// awaitSuccessor waits until another pod of this one's name has a node.
func awaitSuccessor(e *harness.Env, pod *corev1.Pod) *corev1.Pod {
	e.T.Helper()
	next := &corev1.Pod{}
	e.Await("the successor of "+pod.Name, pod.Name, next, func() bool { return next.UID != pod.UID && next.Spec.NodeName != "" })
	return next
}

// preferring is the part of a pod's spec that puts it on a spare node while that takes pods, and otherwise on a main node.
func preferring(node string) string {
	const among = "{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}"
	return fmt.Sprintf("tolerations: [%s], affinity: {nodeAffinity: {"+
		"requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: ["+among+"]}, "+
		"preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: "+among+"}]}}", harness.TolerateSpare, node+", node2", node)
}

func expectOnNode(e *harness.Env, pod *corev1.Pod, node string) {
	e.T.Helper()
	if pod.Spec.NodeName != node {
		e.T.Fatalf("%s is on %s, want %s", pod.Name, pod.Spec.NodeName, node)
	}
}

// applyBudget gives the pods with a label "app" a disruption budget, and waits until that has counted them.
func applyBudget(e *harness.Env, app, limit string, healthy int32) {
	e.T.Helper()
	e.Applyf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: %s}\nspec: {selector: {matchLabels: {app: %[1]s}}, %s}", app, limit)
	budget := &policyv1.PodDisruptionBudget{}
	e.Await("the budget to be counted", app, budget, func() bool { return budget.Status.CurrentHealthy == healthy })
}

// runningDrain is kubectl drain in the background.
type runningDrain struct {
	e       *harness.Env
	command *exec.Cmd
	log     string
}

func startDrain(e *harness.Env, node string, flags ...string) runningDrain {
	e.T.Helper()
	log, err := os.Create(filepath.Join(e.T.TempDir(), "drain"))
	e.Must(err)
	defer log.Close()
	command := e.Command(e.T.Context(), "kubectl", append([]string{"drain", node, "--timeout", e.Patience.String()}, flags...)...)
	command.Stdout, command.Stderr = log, log
	e.Must(command.Start())
	return runningDrain{e, command, log.Name()}
}

func (d runningDrain) printed() string {
	d.e.T.Helper()
	text, err := os.ReadFile(d.log)
	d.e.Must(err)
	return string(text)
}

// awaitRefusal waits until the drain has printed which hook the pod waits for, and how to release it.
func (d runningDrain) awaitRefusal(pod *corev1.Pod, hook string) {
	d.e.T.Helper()
	words := refusalOf(pod, hook)
	d.e.Eventually("the drain to be refused "+pod.Name, func() error {
		printed := d.printed()
		for line := range strings.Lines(printed) {
			if strings.Contains(line, "will retry") && strings.Contains(line, words[0]) && strings.Contains(line, words[1]) {
				return nil
			}
		}
		return errors.New("it has printed:\n" + printed)
	})
}

func (d runningDrain) signal(signal syscall.Signal) {
	d.e.T.Helper()
	d.e.Must(d.command.Process.Signal(signal))
}

func (d runningDrain) interrupt() {
	d.e.T.Helper()
	d.signal(syscall.SIGTERM)
	if d.command.Wait() == nil {
		d.e.T.Fatalf("the drain had succeeded:\n%s", d.printed())
	}
}

func (d runningDrain) awaitSuccess() {
	d.e.T.Helper()
	if err := d.command.Wait(); err != nil {
		d.e.T.Fatalf("the drain failed: %v\n%s", err, d.printed())
	}
}
