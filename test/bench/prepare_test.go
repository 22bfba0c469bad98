//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

const (
	leavePath = "/leave"
	// leaveCall names ScaleDown, so that it also delays a member that no scheduler serves.
	leaveCall = "prepare: [{name: leave, retries: 0, when: {reasons: [ScaleDown, Eviction]}, http: {service: {name: sink, port: 80}, path: " + leavePath + "}}]"
)

var notYet = sink.Answer{Status: http.StatusAccepted, Header: map[string]string{"Retry-After": "5"}}

// workload is a manifest for pods of the policy p. A StatefulSet's need no kubelet.
func workload(kind, name string, replicas int) string {
	parallel, scheduler := "", corev1.DefaultSchedulerName
	if kind == "StatefulSet" {
		parallel, scheduler = "podManagementPolicy: Parallel, ", "nobody"
	}
	return fmt.Sprintf("apiVersion: apps/v1\nkind: %s\nmetadata: {name: %s}\nspec: {replicas: %d, %sselector: {matchLabels: {app: %[2]s}}, template: "+
		"{metadata: {labels: {app: %[2]s, postlude.dev/policy: p}}, spec: {schedulerName: %[5]s, automountServiceAccountToken: false, containers: [{name: app, image: %[6]q}]}}}",
		kind, name, replicas, parallel, scheduler, harness.ImageProbe)
}

func scale(e *harness.Env, owner client.Object, name string, replicas int) error {
	owner.SetNamespace(e.Namespace)
	owner.SetName(name)
	return e.Client.Patch(e.Ctx, owner, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)))
}

// pairs is StatefulSets of two members each.
type pairs struct{ fleet }

func newPairs(e *harness.Env, count int) pairs {
	p := pairs{fleet{e, "p", count}}
	p.each(func(i int) error { return e.TryApply(workload("StatefulSet", fmt.Sprint("pair-", i), 2)) })
	return p
}

func (p pairs) scaleDown(i int) error {
	return scale(p.e, &appsv1.StatefulSet{}, fmt.Sprint("pair-", i), 1)
}

// awaitRecords waits until the namespace has so many records of which it holds.
func awaitRecords(e *harness.Env, count int, what string, holds func(v1alpha1.TerminationStatus) bool) {
	e.Eventually(fmt.Sprintf("%d records that %s", count, what), func() error {
		var records v1alpha1.TerminationList
		e.Must(e.Client.List(e.Ctx, &records, client.InNamespace(e.Namespace), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}))
		found := slices.DeleteFunc(records.Items, func(rec v1alpha1.Termination) bool { return !holds(rec.Status) })
		if len(found) != count {
			time.Sleep(time.Second / 2) // These lists are large.
			return fmt.Errorf("there are %d", len(found))
		}
		return nil
	})
}

// evict wants a refusal.
func evict(e *harness.Env, pod *corev1.Pod) error {
	if err := e.Client.SubResource("eviction").Create(e.Ctx, pod, &policyv1.Eviction{}); !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "must prepare") {
		return fmt.Errorf("the eviction of %s was not refused for a hook: %w", pod.Name, err)
	}
	return nil
}

// steadily sends requests at a steady rate, however slow the answers.
func steadily(count, perSecond int, send func(i int) error) error {
	var group errgroup.Group
	for i, started := 0, time.Now(); i < count; i++ {
		time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		group.Go(func() error { return send(i) })
	}
	return group.Wait()
}

// clearAway removes the namespace's workloads and pods now, so that they are not in the next experiment.
func clearAway(e *harness.Env) {
	for _, kind := range []client.Object{&appsv1.Deployment{}, &appsv1.StatefulSet{}, &corev1.Pod{}} {
		e.Must(e.Client.DeleteAllOf(e.Ctx, kind, client.InNamespace(e.Namespace)))
	}
	fleet{e: e}.remove(0)
	purge(e)
}

// holding is what it cost to refuse the removals of pods whose hooks did not end.
type holding struct {
	// requests has every write of the experiment, and whileStill those from when nothing changed.
	requests, whileStill []write
	pods                 int
	still                time.Duration
}

var held = shared[holding]{run: func(t *testing.T) (h holding) {
	e, each, sets := harness.Exclusive(t), size(20, 2), size(10, 2)
	receiver := e.Sink()
	// The first call fails for good, so that one pod is Held.
	receiver.Script(leavePath, sink.Answer{Status: http.StatusInternalServerError}, notYet)
	e.Policy("p", leaveCall)
	e.Apply(workload("Deployment", "evicted", each))
	e.Apply(workload("Deployment", "scaled", each+1))
	e.Applyf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: roomy}\nspec: {maxUnavailable: %d, selector: {matchLabels: {app: evicted}}}", each)
	members, evicted := newPairs(e, sets), e.AwaitPods("app=evicted", each)
	e.AwaitPods("app=scaled", each+1)
	members.awaitCounted(2*each + 1 + 2*sets)
	var budget policyv1.PodDisruptionBudget
	e.Await("the budget to have room", "roomy", &budget, func() bool { return int(budget.Status.DisruptionsAllowed) == each })

	log, drain := followAudit(e), func(i int) error { return evict(e, evicted[i%each].DeepCopy()) }
	e.Must(steadily(each, lowRate, drain))
	for replicas := each; replicas > 0; replicas-- {
		e.Must(scale(e, &appsv1.Deployment{}, "scaled", replicas))
		time.Sleep(time.Second / lowRate)
	}
	e.Must(steadily(sets, 2, members.scaleDown)) // Each asks ten times in its first seconds.
	h.pods = 2*each + sets
	awaitRecords(e, h.pods, "have heard from their hook", func(s v1alpha1.TerminationStatus) bool {
		return s.Preparing() && len(s.Actions) > 0 && s.Actions[0].Message != ""
	})
	followAudit(e).oursUntilQuiet()

	// A drain goes on asking. The time outlasts the controller's slowest look at a hook.
	still, started := followAudit(e), time.Now()
	e.Must(steadily(size(int(timing.HookRecheck/time.Second+2), 1)*lowRate, lowRate, drain))
	h.still, h.whileStill, h.requests = time.Since(started), still.next(), log.next()
	h.requests = where(h.requests, func(w write) bool { return w.Object.Namespace == e.Namespace })
	clearAway(e)
	return h
}}

func TestRefusal(t *testing.T) {
	const target = 50 * time.Millisecond
	took, asked := map[string][]time.Duration{}, map[string]bool{}
	for _, w := range held.get(t).requests {
		if w.Object.Resource != "pods" || w.Response.Code != http.StatusTooManyRequests {
			continue
		}
		kind := "an owner's delete, first"
		if w.Object.Subresource == "eviction" {
			kind = "an eviction, first"
		}
		if asked[w.Object.Name] {
			kind = strings.Replace(kind, "first", "repeated", 1)
		}
		took[kind], asked[w.Object.Name] = append(took[kind], w.Answered.Sub(w.Received)), true
	}
	for _, kind := range []string{"an eviction, first", "an eviction, repeated", "an owner's delete, first", "an owner's delete, repeated"} {
		times := took[kind]
		if len(times) == 0 {
			t.Fatalf("the audit log lacks the refusal of %s", kind)
		}
		report(t, row{
			measure: "Refusing " + kind + ", p99", figure: millis(quantile(times, 0.99)), target: "at most 50 ms", holds: quantile(times, 0.99) <= target,
			note: fmt.Sprintf("p50 %s, of %d whole requests", millis(median(times)), len(times)),
		})
	}
}

func TestWritesWhileHeld(t *testing.T) {
	h := held.get(t)
	writes := where(ours(h.whileStill), func(w write) bool { return !sweepsLeftovers(w) && !rotatesPaths(w) })
	report(t, row{
		measure: fmt.Sprintf("Our API writes while %d pods are held, and a drain retries", h.pods),
		figure:  fmt.Sprintf("%d in %.0f s", len(writes), h.still.Seconds()),
		target:  "none but the lease", holds: len(writes) == 0, note: tally(writes),
	})
}

// TestHookToStop ends at the application's SIGTERM. A Job has ended once the API shows that its pod has succeeded.
func TestHookToStop(t *testing.T) {
	const target = 2 * time.Second
	e := harness.Exclusive(t)
	receiver, count := e.Sink(), size(5, 1)
	e.Policy("call", leaveCall)
	e.Policy("job", fmt.Sprintf("prepare: [{name: leave, job: {podTemplate: {spec: {containers: [{name: hook, image: %q, command: [/probe, notice, '%s?$(POD)'], "+
		"env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}}}}]", harness.ImageProbe, receiver.URL("/job/$(KUBE_DELETE_NAME)")))
	succeeded := firstSeen(e, "Succeeded", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	var pods []*corev1.Pod
	for i := range 2 * count {
		policy := []string{"job", "call"}[i/count]
		pods = append(pods, newPod(e, fmt.Sprint(policy, i), policy))
		pods[i].Spec.Containers[0].Command = []string{"/probe", "on-term", receiver.URL("/term/" + pods[i].Name)}
		startPod(e, pods[i])
	}
	e.AwaitPods(v1alpha1.LabelPolicy, len(pods))
	e.Must(steadily(len(pods), 2, func(i int) error { return evict(e, pods[i].DeepCopy()) }))

	var afterCall, afterJob, afterProcess []time.Duration
	for i, pod := range pods {
		stopped := receiver.Await("/term/"+pod.Name, 1)[0].Time
		if i < count {
			last := receiver.Await("/job/"+pod.Name, 1)[0]
			afterJob, afterProcess = append(afterJob, stopped.Sub(succeeded(last.Query))), append(afterProcess, stopped.Sub(last.Time))
		}
		for _, call := range receiver.Requests(leavePath) {
			if call.Header.Get("Kube-Delete-Name") == pod.Name {
				afterCall = append(afterCall, stopped.Sub(call.Time))
			}
		}
	}
	if len(afterCall) != count {
		t.Fatalf("%d pods went after %d calls", count, len(afterCall))
	}
	clearAway(e)
	add := func(hook string, delays []time.Duration, note string) {
		report(t, row{
			measure: "From the last prepare hook, " + hook + ", to the pod's SIGTERM, at worst", figure: seconds(slices.Max(delays)),
			target: "at most 2 s", holds: slices.Max(delays) <= target, note: "p50 " + seconds(median(delays)) + note,
		})
	}
	add("a call", afterCall, "")
	add("a Job", afterJob, "; counted from the last act of the Job's process, whose exit the kubelet has yet to report, at worst "+seconds(slices.Max(afterProcess)))
}

func TestPreparingAtOnce(t *testing.T) {
	e := harness.Exclusive(t)
	receiver, count := e.Sink(), size(200, 5)
	receiver.Script(leavePath, notYet)
	e.Policy("p", leaveCall)
	members := newPairs(e, count)
	members.awaitCounted(2 * count)

	started := time.Now()
	members.each(members.scaleDown)
	result := func(want v1alpha1.Result, phase v1alpha1.Phase) func(v1alpha1.TerminationStatus) bool {
		return func(s v1alpha1.TerminationStatus) bool {
			return s.Phase == phase && len(s.Actions) == 1 && s.Actions[0].Result == want
		}
	}
	awaitRecords(e, count, "are preparing", result(v1alpha1.ResultRunning, v1alpha1.PhasePreparing))
	receiver.Script(leavePath, sink.Answer{})
	allPreparing, answered := time.Since(started), time.Now()
	awaitRecords(e, count, "have succeeded", result(v1alpha1.ResultSucceeded, v1alpha1.PhaseSucceeded))
	took := time.Since(answered)

	gone := 2*count - len(e.Pods(v1alpha1.LabelPolicy))
	finished := min(gone, strings.Count(e.Logs("sink", ""), "POST "+leavePath+": 200"))
	clearAway(e)
	report(t, row{
		measure: fmt.Sprintf("Pods that finish, of %d that prepare at once", count), figure: fmt.Sprint(finished), target: "all", holds: finished == count && gone == count,
		note: fmt.Sprintf("all were preparing after %s, and had gone %s after their receiver was ready, which they ask every 5 s", seconds(allPreparing), seconds(took)),
	})
}
