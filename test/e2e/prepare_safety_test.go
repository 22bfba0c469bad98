//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// sharedUser is the name of all controllers where the controller manager does not use service accounts.
const sharedUser = "system:kube-controller-manager"

var inTheBackground = client.PropagationPolicy(metav1.DeletePropagationBackground)

// markDisrupted writes what the taint manager and the pod collector write before they delete a pod.
func markDisrupted(e *harness.Env, pod *corev1.Pod, phase corev1.PodPhase, reason string) {
	e.T.Helper()
	marked := pod.DeepCopy()
	marked.Status.Phase = phase
	marked.Status.Conditions = append(marked.Status.Conditions, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason,
		LastTransitionTime: metav1.Now(),
	})
	e.Must(e.Client.Status().Patch(e.Ctx, marked, client.StrategicMergeFrom(pod)))
}

// undelayedRemovals are ways to remove a StatefulSet's member. Those by shared send what Kubernetes' controllers do.
func undelayedRemovals(e, shared *harness.Env) map[string]func(*corev1.Pod) {
	return map[string]func(*corev1.Pod){
		"a person's delete": func(pod *corev1.Pod) { e.Delete(pod) },
		"a force delete":    func(pod *corev1.Pod) { e.Delete(pod, client.GracePeriodSeconds(0)) },
		"preemption": func(pod *corev1.Pod) {
			e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: critical}
spec: {priorityClassName: system-node-critical, containers: [{name: app, image: %q}], %s, affinity: {podAntiAffinity: {
  requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {%s: %s}}}]}}}
`, harness.ImageProbe, pinnedTo(pod.Spec.NodeName), appsv1.StatefulSetPodNameLabel, pod.Name)
		},
		"the garbage collector under the shared name": func(pod *corev1.Pod) {
			shared.Delete(pod, client.Preconditions{UID: &pod.UID}, inTheBackground)
		},
		"the namespace controller under the shared name": func(pod *corev1.Pod) {
			e.Must(shared.Client.DeleteAllOf(e.Ctx, &corev1.Pod{}, client.InNamespace(e.Namespace), inTheBackground,
				client.MatchingLabels{appsv1.StatefulSetPodNameLabel: pod.Name}))
		},
		"the taint manager under the shared name": func(pod *corev1.Pod) {
			markDisrupted(shared, pod, corev1.PodRunning, "DeletionByTaintManager")
			shared.Delete(pod)
		},
	}
}

// neverDelayed removes pods that an eviction could not, in each way that no hook may delay.
func neverDelayed(e *harness.Env, next func()) {
	doomed, shared := e.Another(), asTenant(e, sharedUser, "cluster-admin")
	removals := undelayedRemovals(e, shared)
	web := witnesses{kind: "Deployment", name: "web", program: servesHooks}
	for _, in := range []*harness.Env{e, doomed} {
		in.Policy("witness", prepareOf(endlessLeave))
		in.Apply(web.manifest())
	}
	// Once this one has failed, nobody but the pod collector removes it: it is no member, and no eviction has asked for it.
	e.Apply(witnesses{kind: "Deployment", name: "collected"}.manifest())
	members := witnesses{kind: "StatefulSet", replicas: len(removals), spec: "podManagementPolicy: Parallel", program: servesHooks}.start(e)
	owned, collected, inDoomed := e.AwaitPods("app=web", 1)[0], e.AwaitPods("app=collected", 1)[0], doomed.AwaitPods("app=web", 1)[0]
	for _, pod := range append([]*corev1.Pod{owned, inDoomed}, members...) {
		evictInVain(e, pod, "leave")
	}
	next()

	expectRefusal(e, "a workload controller under the shared name", shared.Client.Delete(e.Ctx, members[0]), "prepare-hold.postlude.dev")
	doomed.DeleteNamespace()
	e.Kubectl("delete", "deployment/web", "--cascade=foreground", "--wait=false")
	markDisrupted(shared, collected, corev1.PodFailed, "DeletionByPodGC")
	shared.Delete(collected, client.GracePeriodSeconds(0))
	ways := slices.Sorted(maps.Keys(removals))
	for i, way := range ways {
		e.T.Logf("%s removes %s", way, members[i].Name)
		removals[way](members[i])
	}
	for _, pod := range append([]*corev1.Pod{owned, collected, inDoomed}, members...) {
		e.AwaitGone(pod)
	}
	next()

	for _, pod := range append(members, owned) {
		if leave := e.Action(e.AwaitRecord(pod), "leave"); leave.Result.Open() || leave.Result == v1alpha1.ResultSucceeded {
			e.T.Errorf("the hook of %s is %s", pod.Name, leave.Result)
		}
	}
	awaitNamespaceGone(doomed)
}

// neverDelayedOnALostNode has a member that is preparing when its node dies, one that a taint removes, and one that only the pod collector can.
func neverDelayedOnALostNode(e *harness.Env, next func()) {
	node := e.SpareNode()
	e.Policy("witness", prepareOf(endlessLeave))
	const taint = "postlude.test/leave"
	tolerant := fmt.Sprintf("nodeSelector: {kubernetes.io/hostname: %s}, tolerations: [%s, {key: %s, operator: Exists}]", node, harness.TolerateSpare, taint)
	pods := map[string]*corev1.Pod{}
	for name, placement := range map[string]string{"preparing": tolerant, "tainted": pinnedTo(node), "lost": tolerant} {
		pods[name] = witnesses{kind: "StatefulSet", name: name, pod: placement, program: servesHooks}.start(e)[0]
	}
	evictInVain(e, pods["preparing"], "leave")
	awaitPrepareHook(e, pods["preparing"], "leave", v1alpha1.ResultRunning)
	e.PowerOff(node)
	awaitTerminating(e, pods["preparing"])
	next()
	e.Taint(node, taint+":NoExecute")
	awaitTerminating(e, pods["tainted"])
	takeOutOfService(e, node)
	for _, pod := range pods {
		e.AwaitGone(pod)
	}
}

func TestPrepareNeverDelaysWhatCannotWait(t *testing.T) { neverDelayed(harness.New(t), func() {}) }

func TestPrepareNeverDelaysALostNode(t *testing.T) {
	neverDelayedOnALostNode(harness.New(t), func() {})
}

// evictionsReachUs reports whether any entry of the webhook configuration for evictions selects the test's namespace.
func evictionsReachUs(e *harness.Env) bool {
	e.T.Helper()
	namespace, configuration := &corev1.Namespace{}, &admissionv1.ValidatingWebhookConfiguration{}
	e.In("").Get(e.Namespace, namespace)
	e.In("").Get(releaseName, configuration)
	return slices.ContainsFunc(configuration.Webhooks, func(entry admissionv1.ValidatingWebhook) bool {
		selector, err := metav1.LabelSelectorAsSelector(entry.NamespaceSelector)
		e.Must(err)
		return selector.Matches(labels.Set(namespace.Labels)) && slices.ContainsFunc(entry.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return slices.Contains(rule.Resources, "pods/eviction")
		})
	})
}

func TestEvictionsReachUsOnlyWhereAPolicyHasPrepare(t *testing.T) {
	e := witnessTest(t)
	other := e.Another()
	other.Policy("p", prepareOf(endlessLeave))
	if evictionsReachUs(e) || !evictionsReachUs(other) {
		t.Errorf("evictions reach us without prepare: %t, and with it: %t", evictionsReachUs(e), evictionsReachUs(other))
	}
	if other.Policy("p", ""); evictionsReachUs(other) {
		t.Error("evictions still reach us after prepare was removed")
	}

	// Beside a policy that has prepare they do, and pass.
	e.Policy("p", prepareOf(endlessLeave))
	pod := witnesses{kind: "Pod"}.start(e)[0]
	e.Evict(pod)
	if expectTold(e, pod, "Eviction/NoRestart").Status.Preparation != nil {
		t.Error("a pod whose policy has no prepare was prepared")
	}
}

func TestTenantGainsNoPowerThroughPrepare(t *testing.T) {
	e := harness.New(t)
	user := e.Namespace // No other test knows this name, which is given a right in every namespace.
	tenant := asTenant(e, user, "postlude-edit")
	grant := func(role, verb, resource string) {
		e.Kubectl("create", "role", role, "--verb", verb, "--resource", resource)
		e.Kubectl("create", "rolebinding", role, "--role", role, "--user", user)
		awaitRight(e, user, verb+" "+resource)
	}
	write := func(hooks ...string) error {
		return tenant.TryApply(policyManifest("TerminationPolicy", prepareOf(hooks...)))
	}
	const clientsFirst = "{name: clients-first, awaitNodePods: {selector: {}}}"

	grant("create", "create", "pods")
	expectRefusal(e, "without the right to evict", write(endlessLeave), "spec.prepare", user+" may not create pods/eviction")
	grant("evict", "create", "pods/eviction")
	e.Must(write(endlessLeave))
	grant("list", "list", "pods")
	expectRefusal(e, "with the right to list only its own pods", write(endlessLeave, clientsFirst), "spec.prepare[1].awaitNodePods", "may not list pods in every namespace")
	e.Apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: $NAMESPACE}]
`)
	e.Eventually("awaitNodePods to be admitted", func() error { return write(endlessLeave, clientsFirst) })
}

func TestPrepareRefusalsNameTheFieldAndTheRemedy(t *testing.T) {
	e := harness.New(t)
	hook := func(fields string) string { return prepareOf("{name: h, " + fields + "}") }
	const (
		call = "http: {pod: {port: 80}}"
		wait = "awaitReplacement: {}"
		pod  = "podTemplate: {spec: {containers: [{name: c, image: i}]}}"
	)
	for name, tc := range map[string]struct{ spec, field, remedy string }{
		"no action":                  {hook("timeout: 1m"), "prepare[0]", "exactly one of"},
		"two actions":                {hook(call + ", " + wait), "prepare[0]", "use several hooks"},
		"a name twice":               {prepareOf(endlessLeave, endlessLeave), "prepare", "uplicate"},
		"no time":                    {hook(call + ", timeout: 0s"), "prepare[0].timeout", "at least 1s"},
		"an undo for a wait":         {hook(wait + ", undo: {" + call + "}"), "prepare[0]", "remove them from a wait"},
		"an empty undo":              {hook(call + ", undo: {}"), "prepare[0].undo", "exactly one of job and http"},
		"reasons that cannot wait":   {hook(call + ", when: {reasons: [Deletion, NodeLost]}"), "prepare[0].when", "move the hook to cleanup"},
		"a pod and a Service":        {hook("http: {pod: {port: 80}, service: {name: s, port: 80}}"), "prepare[0].http", "exactly one of service"},
		"a port out of range":        {hook("http: {pod: {port: 70000}}"), "prepare[0].http.pod.port", "65535"},
		"an undo's port":             {hook(call + ", undo: {http: {pod: {port: 0}}}"), "prepare[0].undo.http.pod.port", "65535"},
		"a host in the path":         {hook("http: {pod: {port: 80}, path: //sink/x}"), "prepare[0].http.path", "not a URL"},
		"each node":                  {hook("job: {placement: EachNode, " + pod + "}"), "prepare[0].job.placement", "use SameNode"},
		"a need that comes later":    {hook(call + ", needs: [h]"), "prepare[0].needs", "earlier"},
		"no selector":                {hook("awaitNodePods: {}"), "awaitNodePods.selector", "Required"},
		"a selector's operator":      {hook("awaitNodePods: {selector: {matchExpressions: [{key: a, operator: Is}]}}"), "awaitNodePods.selector", "not a valid"},
		"the pod, once it has ended": {cleanupOf("{name: h, " + call + "}"), "cleanup[0]", "call a Service here"},
	} {
		expectRefusal(e, name, e.TryApply(policyManifest("TerminationPolicy", tc.spec)), tc.field, tc.remedy)
	}
}
