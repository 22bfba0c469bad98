//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// unseenTeardownOutages are about what a teardown can still tell of the time in which Postlude was down.
func unseenTeardownOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"orphans are adopted and replaced":      orphansAreAdoptedAndReplaced,
		"a custom kind's cascade goes unseen":   customKindsCascadeGoesUnseen,
		"a CronJob's cascade goes unseen":       cronJobsCascadeGoesUnseen,
		"a cascade cannot be established":       cascadeCannotBeEstablished,
		"pods are forced off a cut node":        podsAreForcedOffACutNode,
		"a finished teardown's record expires":  finishedTeardownsRecordExpires,
		"a target's kind is not served a while": targetsKindIsNotServedAWhile,
		"a kind leaves extraKinds":              kindLeavesExtraKinds,
	}
}

func orphansAreAdoptedAndReplaced(e *harness.Env, next func()) {
	s := e.Sink()
	daemonSet := func(name string) {
		e.Applyf(`---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %s}, spec: {selector: {matchLabels: {app: agent}},
 template: {metadata: {labels: {app: agent}}, spec: {nodeSelector: {kubernetes.io/hostname: node2}, containers: [%s]}}}}`, name, promptServer)
	}
	daemonSet("a")
	pod, set := e.AwaitPods("app=agent", 1)[0], &appsv1.DaemonSet{}
	teardownInForce(e, "a", "target: {apiVersion: apps/v1, kind: DaemonSet, name: a}\nafter: ["+sinkHook("wipe")+"]")
	e.Get("a", set)
	next()
	e.Delete(set, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	awaitFinalizer(e, set, metav1.FinalizerOrphanDependents, false)
	daemonSet("b")
	e.Kubectl("rollout", "restart", "daemonset/b")
	e.AwaitGone(pod)
	next()
	expectSkippedFor(e, e.AwaitRecord(set), "wipe", "orphan")
	expectCalls(e, s, "/wipe", 0)
	e.Eventually("the marker to be removed", func() error {
		if left := e.Kubectl("get", "controllerrevisions", "--selector", v1alpha1.LabelState, "--output", "name"); left != "" {
			return fmt.Errorf("there is still %s", left)
		}
		return nil
	})
}

// serveKind defines a kind of the group postlude.test with the versions v1 and v2, and serves those that are named.
func serveKind(e *harness.Env, kind string, served ...string) {
	e.T.Helper()
	const schema = "schema: {openAPIV3Schema: {type: object}}"
	plural := strings.ToLower(kind) + "s"
	// This runs after the definition has been deleted. The next test could not apply it while it is terminating.
	e.T.Cleanup(func() { e.Kubectl("delete", "--ignore-not-found", "crd/"+plural+".postlude.test") })
	e.Applyf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.postlude.test}
spec:
  group: postlude.test
  names: {kind: %s, plural: %[1]s}
  scope: Namespaced
  versions: [{name: v1, served: %[3]t, storage: true, %[5]s}, {name: v2, served: %[4]t, storage: false, %[5]s}]`,
		plural, kind, slices.Contains(served, "v1"), slices.Contains(served, "v2"), schema)
	e.Kubectl("wait", "--for", "condition=Established", "crd/"+plural+".postlude.test")
}

// applyCustom waits until the version is served.
func applyCustom(e *harness.Env, version, kind, name string) *unstructured.Unstructured {
	e.T.Helper()
	e.Eventually(kind+" to be served", func() error {
		return e.TryApply(fmt.Sprintf("---\n{apiVersion: postlude.test/%s, kind: %s, metadata: {name: %s, labels: {tear: down}}}", version, kind, name))
	})
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "postlude.test/" + version, "kind": kind}}
	e.Get(name, object)
	return object
}

func podOwnedBy(e *harness.Env, owner *unstructured.Unstructured, node string) *corev1.Pod {
	e.T.Helper()
	e.Applyf(`---
{apiVersion: v1, kind: Pod, spec: {nodeName: %s, containers: [%s]},
 metadata: {name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %[3]s, uid: %[6]s}]}}`,
		node, promptServer, owner.GetName(), owner.GetAPIVersion(), owner.GetKind(), owner.GetUID())
	return e.AwaitPod(owner.GetName())
}

func customTarget(kind string) string {
	return fmt.Sprintf("target: {apiVersion: postlude.test/v1, kind: %s, selector: {matchLabels: {tear: down}}}\n", kind)
}

func customKindsCascadeGoesUnseen(e *harness.Env, next func()) {
	s := e.Sink()
	serveKind(e, "Widget", "v1")
	// The garbage collector takes up to 30 s to learn of a kind, and the outage should not have to wait for that.
	canary := applyCustom(e, "v1", "Widget", "canary")
	e.Delete(canary, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	e.AwaitGone(canary)
	orphaned, uninstalled := applyCustom(e, "v1", "Widget", "orphaned"), applyCustom(e, "v1", "Widget", "uninstalled")
	survivor, leaving := podOwnedBy(e, orphaned, "node2"), podOwnedBy(e, uninstalled, "node3")
	teardownInForce(e, "widgets", customTarget("Widget")+"after: ["+sinkHook("wipe")+"]")
	next()
	e.Delete(uninstalled)
	e.Delete(orphaned, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	awaitFinalizer(e, orphaned, metav1.FinalizerOrphanDependents, false)
	next()
	expectSkippedFor(e, e.AwaitRecord(orphaned), "wipe", "orphan")
	expectUntouched(e, []*corev1.Pod{survivor})
	e.ExpectAction(e.AwaitRecord(uninstalled), "wipe", v1alpha1.ResultSucceeded)
	e.AwaitGone(leaving)
	expectCalls(e, s, "/wipe", 1)
}

func cronJobsCascadeGoesUnseen(e *harness.Env, next func()) {
	e.Sink()
	orphaned, uninstalled := &batchv1.CronJob{}, &batchv1.CronJob{}
	for name, cronJob := range map[string]*batchv1.CronJob{"orphaned": orphaned, "uninstalled": uninstalled} {
		e.Kubectl("create", "cronjob", name, "--image", harness.ImageBusybox, "--schedule", "0 0 29 2 *")
		teardownInForce(e, name, fmt.Sprintf("target: {apiVersion: batch/v1, kind: CronJob, name: %s}\nafter: [%s]", name, sinkHook("wipe")))
		e.Get(name, cronJob)
	}
	// This Job only has a name like those of the CronJob's own.
	e.Kubectl("create", "job", "uninstalled-123", "--image", harness.ImageBusybox, "--", "true")
	next()
	e.Delete(uninstalled)
	e.Delete(orphaned, client.PropagationPolicy(metav1.DeletePropagationOrphan))
	awaitFinalizer(e, orphaned, metav1.FinalizerOrphanDependents, false)
	next()
	expectSkippedFor(e, e.AwaitRecord(orphaned), "wipe", "orphan")
	e.ExpectAction(e.AwaitRecord(uninstalled), "wipe", v1alpha1.ResultSucceeded)
}

// cascadeCannotBeEstablished has a target that comes with its finalizer, as from a backup, and so has no marker.
func cascadeCannotBeEstablished(e *harness.Env, next func()) {
	s, web := e.Sink(), &appsv1.Deployment{}
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("after: [%s, %s]", sinkHook("wipe"), sinkHook("held", "onFailure: Hold")))
	next()
	e.Apply(webManifest(promptServer, ""))
	_, pod := awaitWeb(e)
	e.Get("web", web)
	e.Patch(web, "metadata: {finalizers: ["+v1alpha1.FinalizerTeardown+"]}")
	e.Delete(web, client.PropagationPolicy(metav1.DeletePropagationForeground))
	e.AwaitGone(pod)
	awaitFinalizer(e, web, metav1.FinalizerDeleteDependents, false)
	next()
	held := e.AwaitPhase(web, v1alpha1.PhaseHeld)
	if expectMissedFor(e, held, "held", "cascade"); held.Status.Cascade != v1alpha1.CascadeUnknown {
		e.T.Errorf("the record says that the cascade was %s", held.Status.Cascade)
	}
	e.Kubectl("annotate", "deployment", "web", v1alpha1.AnnotationRetry+"=1", v1alpha1.AnnotationIgnoreNeeds+"=1")
	record := e.AwaitRecord(web)
	e.ExpectAction(record, "held", v1alpha1.ResultSucceeded)
	expectMissedFor(e, record, "wipe", "cascade")
	expectCalls(e, s, "/wipe", 0)
}

func podsAreForcedOffACutNode(e *harness.Env, next func()) {
	e.Sink()
	node := e.SpareNode()
	seen, unseen := newForcedTarget(e, "seen", node, 45), newForcedTarget(e, "unseen", node, 5)
	e.Cut(node)
	e.AwaitNode(node, false)
	e.Delete(&seen.target)
	seen.force()
	e.AwaitRecordThat(&seen.target, "waits for the forced pod", func(r *v1alpha1.Termination) bool {
		return r.Status.StoppedAt != nil || slices.ContainsFunc(r.Status.Conditions, func(c metav1.Condition) bool { return strings.Contains(c.Message, "force deleted") })
	})
	next()
	unseen.scaleDownAndForce()
	e.Delete(&unseen.target)
	next()
	seen.expectWaitedOut()
	unseen.expectWaitedOut()
}

func finishedTeardownsRecordExpires(e *harness.Env, next func()) {
	s, web := e.Sink(), &appsv1.Deployment{}
	s.Script("/held", sink.Answer{Status: 500})
	e.Kubectl("create", "deployment", "web", "--image", harness.ImageProbe, "--replicas", "0")
	teardownInForce(e, "quick", targetWeb+"recordTTL: 1s\nafter: ["+sinkHook("quick")+"]")
	teardownInForce(e, "held", targetWeb+"after: ["+sinkHook("held", "retries: 0, onFailure: Hold")+"]")
	e.Get("web", web)
	e.Delete(web)
	s.Await("/quick", 1)
	e.AwaitPhase(web, v1alpha1.PhaseHeld)
	e.Eventually("one record to expire", func() error {
		if records := e.Records(web); len(records) != 1 {
			return fmt.Errorf("there are %d", len(records))
		}
		return nil
	})
	next()
	s.Script("/held", sink.Answer{})
	e.Kubectl("annotate", "deployment", "web", v1alpha1.AnnotationRetry+"=1")
	next()
	e.AwaitGone(web)
	expectCalls(e, s, "/quick", 1)
}

func targetsKindIsNotServedAWhile(e *harness.Env, next func()) {
	serveKind(e, "Gizmo", "v1")
	old := applyCustom(e, "v1", "Gizmo", "old")
	pod := podOwnedBy(e, old, "node3")
	policy := teardownInForce(e, "gizmos", customTarget("Gizmo")+"after: ["+strings.Replace(shellHook("clean", "true"), "job: {", "job: {placement: EachNode, ", 1)+"]")
	e.Delete(pod)
	e.AwaitGone(pod)

	// A running controller follows the kind to another version.
	serveKind(e, "Gizmo", "v2")
	awaitFinalizer(e, applyCustom(e, "v2", "Gizmo", "new"), v1alpha1.FinalizerTeardown, true)
	next()
	serveKind(e, "Gizmo")
	next()
	e.Await("the kind to be unavailable", policy.Name, policy, func() bool {
		return meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady).Reason == v1alpha1.ReasonKindUnavailable
	})
	serveKind(e, "Gizmo", "v2")
	e.AwaitTeardownPolicy(policy.Name)
	e.Delete(applyCustom(e, "v2", "Gizmo", "old"))
	if a := actionOnNode(e, e.AwaitRecord(old), "node3"); a.Result != v1alpha1.ResultSucceeded {
		e.T.Errorf("on the pod's former node the hook is %s: %s", a.Result, a.Message)
	}
}

// kindLeavesExtraKinds has the controller come back to what one that was granted Relic would have left.
func kindLeavesExtraKinds(e *harness.Env, next func()) {
	cluster, role := e.In(""), &rbacv1.ClusterRole{}
	ruleFor := func(resource string) int {
		return slices.IndexFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, resource) })
	}
	e.Policy("p", "keep: [{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, name: r}]")
	cluster.Await("the rights on a kind in use to be copied", "postlude-held-kinds", role, func() bool { return ruleFor("roles") >= 0 })
	serveKind(e, "Relic", "v1")
	living, deleted := applyCustom(e, "v1", "Relic", "living"), applyCustom(e, "v1", "Relic", "deleted")
	next()
	e.Patch(living, "metadata: {finalizers: ["+v1alpha1.FinalizerTeardown+"]}")
	e.Patch(deleted, "metadata: {finalizers: ["+v1alpha1.FinalizerKeep+", "+v1alpha1.FinalizerTeardown+"]}")
	e.Delete(deleted)
	cluster.Get(role.Name, role)
	role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{"postlude.test"}, Resources: []string{"relics"}, Verbs: role.Rules[ruleFor("roles")].Verbs})
	e.Must(e.Client.Update(e.Ctx, role))
	next()
	awaitFinalizer(e, living, v1alpha1.FinalizerTeardown, false)
	e.AwaitGone(deleted)
	cluster.Await("the rights on the kind to be dropped", role.Name, role, func() bool { return ruleFor("relics") < 0 && ruleFor("roles") >= 0 })
}
