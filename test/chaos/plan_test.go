//go:build chaos

package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

const (
	// window is the time over which a round's moves and faults are spread.
	window = 10 * time.Second
	// Of the workloads, these shares run on kubelets and clean up by a Job. The rest are never scheduled, and make calls.
	scheduledShare = 0.5
	jobShare       = 0.3
)

// A fault returns once it has been undone, or will undo itself.
type fault struct {
	name string
	make func(e *harness.Env, node string)
}

var (
	killController = fault{"kill the controller", func(e *harness.Env, _ string) { e.KillController() }}
	restartAPI     = fault{"restart the API server", func(e *harness.Env, _ string) { e.RestartAPIServer() }}
	cutNode        = fault{"cut a node", func(e *harness.Env, node string) {
		e.Cut(node)
		e.AwaitNode(node, false)
		e.Heal(node)
	}}
	powerOffNode = fault{"power a node off", func(e *harness.Env, node string) {
		e.PowerOff(node)
		e.AwaitNode(node, false)
		e.PowerOn(node)
	}}

	shortSchedule = [][]fault{{killController, restartAPI, cutNode}}
	fullSchedule  = [][]fault{{killController, cutNode}, {restartAPI}, {powerOffNode}, {killController, restartAPI, powerOffNode}}
)

// workload is one move's victim.
type workload struct {
	move
	name      string
	replicas  int
	scheduled bool
	// policy is also the source that its cleanup is heard by.
	policy Source
	at     time.Duration

	// pods and id are filled in once it exists.
	pods []*corev1.Pod
	id   string
}

// round is some moves under some faults, which are made in order from faultsAt on.
type round struct {
	workloads []*workload
	faults    []fault
	faultsAt  time.Duration
	node      string
}

// planRound deals moves like cards, so that every one comes up, until they end enough pods.
func planRound(random *rand.Rand, faults []fault, terminations int) round {
	within := func(d time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(d))).Round(time.Millisecond)
	}
	r := round{faults: faults, faultsAt: window/5 + within(window/2), node: harness.MainNodes()[1+random.IntN(2)]}
	for terminations > 0 {
		for _, i := range random.Perm(len(moves)) {
			w := &workload{move: moves[i], name: fmt.Sprint("w", len(r.workloads)), replicas: 2, policy: FromCall, at: within(window)}
			w.scheduled = random.Float64() < scheduledShare
			if random.Float64() < jobShare {
				w.policy = FromJob
			}
			if !w.scheduled && w.policy == FromCall {
				w.replicas += 3 + random.IntN(5)
			}
			r.workloads = append(r.workloads, w)
			if terminations -= w.replicas - w.spared; terminations <= 0 && len(r.workloads) >= len(moves) {
				break
			}
		}
	}
	return r
}

func (w *workload) manifest() string {
	placement := "schedulerName: nobody"
	if w.scheduled { // Off the node of the controller and the sink, so that a node's fault hits half.
		placement = harness.OnMainNodes + ", affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: " +
			"[{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [" + harness.SafeNode + "]}]}]}}}"
	}
	labels := fmt.Sprintf("labels: {app: %s, postlude.dev/policy: %s}", w.name, w.policy)
	spec := fmt.Sprintf("{%s, terminationGracePeriodSeconds: 15, automountServiceAccountToken: false, containers: [{name: app, image: %q}]}",
		placement, harness.ImageProbe)
	if w.kind == "Pod" {
		var pods strings.Builder
		for i := range w.replicas {
			fmt.Fprintf(&pods, "---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s-%d, %s}\nspec: %s\n", w.name, i, labels, spec)
		}
		return pods.String()
	}
	// Neither waits for a pod to be ready, which an unscheduled one never is.
	pace := "strategy: {rollingUpdate: {maxUnavailable: 100%}}"
	if w.kind == "StatefulSet" {
		pace = "podManagementPolicy: Parallel"
	}
	return fmt.Sprintf("apiVersion: apps/v1\nkind: %s\nmetadata: {name: %s, labels: {teardown: '%t'}}\n"+
		"spec: {replicas: %d, %s, selector: {matchLabels: {app: %[2]s}}, template: {metadata: {%[6]s}, spec: %[7]s}}",
		w.kind, w.name, w.teardown, w.replicas, pace, labels, spec)
}

// ask is the workload's entry in the log.
func (w *workload) ask() Ask {
	ask := Ask{What: fmt.Sprintf("%q on %s %s at %s (scheduled: %t)", w.move.name, w.kind, w.name, w.at, w.scheduled), Ends: w.replicas - w.spared}
	for i, pod := range w.pods {
		subject := Subject{Name: pod.Name, ID: string(pod.UID), Reason: w.reason, Final: w.final}
		if i == 0 && w.firstDeleted {
			subject.Reason, subject.Final = notice.ReasonDeletion, false
		}
		ask.Subjects = append(ask.Subjects, subject)
	}
	if w.teardown {
		ask.Subjects = append(ask.Subjects, Subject{Name: w.name, ID: w.id, Reason: notice.ReasonDeletion, Final: true})
		ask.Ends++
	}
	return ask
}
