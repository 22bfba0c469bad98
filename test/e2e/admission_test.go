//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func TestAdmissionWithoutThePolicyWarnsOrRefuses(t *testing.T) {
	e := harness.New(t)
	const counter = "postlude_pods_admitted_without_policy_total"
	counted := scrapeController(e).sum(counter)

	_, err := e.TryKubectl("run", "bare", "--image", harness.ImageProbe, "--labels", v1alpha1.LabelPolicy+"=witness", "--warnings-as-errors")
	expectRefusal(e, "the warning", err, `TerminationPolicy "witness" does not exist`, "admitted as it is")
	if pod := e.Pod("bare"); len(pod.Annotations) > 0 || harness.IsInjected(pod) {
		t.Errorf("the pod was changed: it has the annotations %v", pod.Annotations)
	}
	witnesses{kind: "StatefulSet"}.start(e)
	owner := &appsv1.StatefulSet{}
	e.Get("app", owner)
	e.AwaitEvent(owner, "PolicyNotFound")
	awaitMetric(e, counted+2, counter)

	required := podUnder(e, "witness", "required")
	required.Labels[v1alpha1.LabelRequired] = "true"
	expectRefusal(e, "a pod that requires its policy", e.Client.Create(e.Ctx, required), `"witness" does not exist`, v1alpha1.LabelRequired)
	e.Policy("witness", witnessPolicy)
	if !harness.IsInjected(createPod(e, required)) {
		t.Error("the pod that requires its policy was admitted without it")
	}
}

const (
	restrictedContext = "securityContext: {runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, " +
		"readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}"
	guaranteed = "resources: {requests: {cpu: 200m, memory: 64Mi}, limits: {cpu: 200m, memory: 64Mi}}"
)

func enforceRestricted(e *harness.Env) {
	e.T.Helper()
	e.Kubectl("label", "namespace", e.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	e.Eventually("Pod Security to be enforced", func() error {
		if err := e.Client.Create(e.Ctx, plainPod(e), client.DryRunAll); err == nil || !strings.Contains(err.Error(), "PodSecurity") {
			return fmt.Errorf("a pod with no security context got: %w", err)
		}
		return nil
	})
}

func plainPod(e *harness.Env) *corev1.Pod {
	pod := podUnder(e, "", "plain")
	pod.Labels = nil
	return pod
}

func TestAdmissionUnderRestrictedWithAQuotaAndALimitRange(t *testing.T) {
	e := harness.New(t)
	enforceRestricted(e)
	// The defaults differ from each other, so a container that was left to them would end the Guaranteed class.
	e.Apply(`
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec:
  limits:
  - {type: Container, min: {cpu: 10m, memory: 16Mi}, max: {cpu: 300m, memory: 96Mi}, defaultRequest: {cpu: 10m, memory: 16Mi}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: quota}
spec:
  hard: {pods: "1", requests.cpu: 300m, limits.cpu: 300m, requests.memory: 128Mi, limits.memory: 128Mi}
`)
	quota := &corev1.ResourceQuota{}
	e.Await("the quota to be counted", "quota", quota, func() bool { return len(quota.Status.Used) > 0 })
	e.Policy("witness", witnessPolicy+fmt.Sprintf(`
deferContainers: [{name: last, container: {image: %q, command: [/probe, exit, "0", deferred]}}]
cleanup: [{name: job, job: {podTemplate: {spec: {containers: [{name: hook, image: %[1]q, command: [/probe, exit, "0", cleaned], %s}]}}}}]
`, harness.ImageProbe, restrictedContext))
	pod := witnesses{kind: "Pod", program: restrictedContext + ", " + guaranteed}.start(e)[0]
	if pod.Status.QOSClass != corev1.PodQOSGuaranteed {
		t.Errorf("the pod is %s", pod.Status.QOSClass)
	}
	e.Delete(pod)
	record := expectTold(e, pod, "Deletion/NoRestart")
	e.ExpectAction(record, "last", v1alpha1.ResultSucceeded)
	e.ExpectAction(record, "job", v1alpha1.ResultSucceeded)
}

// The API server drops what it does not know itself, so the test sends the review that a later one would.
func TestAdmissionKeepsFieldsNewerThanOurTypes(t *testing.T) {
	e := witnessTest(t)
	const pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app", "labels": {"postlude.dev/policy": "witness"}, "later": "kept"},
		"spec": {"later": "kept", "volumes": [{"name": "v", "later": "kept"}], "initContainers": [{"name": "init", "later": "kept"}],
		"containers": [{"name": "app", "later": "kept", "env": [{"name": "E", "valueFrom": {"later": "kept"}}],
			"volumeMounts": [{"name": "v", "mountPath": "/v", "later": "kept"}], "lifecycle": {"later": "kept"}}]}}`
	body, err := e.Clientset.CoreV1().RESTClient().Post().Namespace(harness.SystemNamespace).Resource("services").
		Name("https:postlude:webhooks").SubResource("proxy").Suffix(signedPaths(e)["signed.inject.postlude.dev"]).SetHeader("Content-Type", "application/json").
		Body(fmt.Appendf(nil, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
			"request": {"uid": "1", "operation": "CREATE", "dryRun": true, "namespace": %q, "object": %s}}`, e.Namespace, pod)).DoRaw(e.Ctx)
	e.Must(err)
	var review admissionv1.AdmissionReview
	e.Must(json.Unmarshal(body, &review))
	patch, err := jsonpatch.DecodePatch(review.Response.Patch)
	e.Must(err)
	injected, err := patch.Apply([]byte(pod))
	e.Must(err)
	if !strings.Contains(string(injected), "preStop") || strings.Count(string(injected), `"kept"`) != strings.Count(pod, `"kept"`) {
		t.Errorf("want the hook and every later field, got %s", injected)
	}
}

// startInjector adds a webhook that puts the container "mesh" into the namespace's pods that name a policy.
func startInjector(e *harness.Env, name string) {
	e.T.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("injector."+e.Namespace+".svc", nil, nil)
	e.Must(err)
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: injector, labels: {app: injector}}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: injector, image: %q, command: [/probe, inject], env: [{name: TLS_CERT, value: %q}, {name: TLS_KEY, value: %q}]}]
---
apiVersion: v1
kind: Service
metadata: {name: injector}
spec: {selector: {app: injector}, ports: [{port: 443, targetPort: 8443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: mesh.postlude.test
  admissionReviewVersions: [v1]
  sideEffects: None
  reinvocationPolicy: IfNeeded
  clientConfig: {service: {namespace: $NAMESPACE, name: injector}, caBundle: %s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
  objectSelector: {matchExpressions: [{key: postlude.dev/policy, operator: Exists}]}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
`, harness.ImageProbe, certificate, key, name, base64.StdEncoding.EncodeToString(certificate))
	e.Eventually("the injector to add its container", func() error {
		pod := podUnder(e, "witness", "trial")
		if err := e.Client.Create(e.Ctx, pod, client.DryRunAll); err != nil || len(pod.Spec.Containers) == 2 {
			return err
		}
		return errors.New("it was not called")
	})
}

func TestAdmissionBesideAnotherInjector(t *testing.T) {
	t.Parallel()
	// The API server calls configurations in the order of their names.
	for order, prefix := range map[string]string{"before ours": "aa-", "after ours": "zz-"} {
		t.Run(order, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("witness", strings.Replace(witnessPolicy, "name: app", `name: "*"`, 1))
			startInjector(e, prefix+e.Namespace)
			pod := witnesses{kind: "Pod"}.start(e)[0]
			if len(pod.Spec.InitContainers) > 1 {
				t.Errorf("the pod has %d init containers", len(pod.Spec.InitContainers))
			}
			e.Delete(pod)
			var ran []string
			for _, action := range expectTold(e, pod, "Deletion/NoRestart").Status.Actions {
				ran = append(ran, fmt.Sprint(action.Container, " ", action.Name, " ", action.Result))
			}
			if diff := cmp.Diff([]string{"mesh tell Succeeded", "mesh preStop Succeeded", "app tell Succeeded"}, ran); diff != "" {
				t.Errorf("the actions (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAdmissionLeavesOtherPodsAlone(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", witnessPolicy+cleanupToSink)
	windows, mirror, plain := podUnder(e, "p", "windows"), podUnder(e, "p", "mirror"), plainPod(e)
	windows.Spec.OS = &corev1.PodOS{Name: corev1.Windows}
	mirror.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	mirror.Spec.NodeName = "no-such-node" // A kubelet would delete the mirror of a pod that it does not have.
	others := []*corev1.Pod{windows, mirror, plain}
	for _, pod := range others {
		pod.Spec.SchedulerName = "nobody"
		createPod(e, pod)
	}

	// The controller hears of pods in order, so once it has dealt with a later one it has passed over these.
	awaitLater := func(name string) {
		later := createUnscheduled(e, "p", name)
		e.Patch(later, "metadata: {finalizers: null}")
		awaitFinalizer(e, later, v1alpha1.FinalizerCleanup, true)
		e.Patch(later, dropPolicyLabel)
	}
	awaitLater("after-create")
	for _, pod := range others {
		if now := e.Pod(pod.Name); now.ResourceVersion != pod.ResourceVersion || len(now.Finalizers) > 0 || harness.IsInjected(now) {
			t.Errorf("pod %s was changed", pod.Name)
		}
		e.Delete(pod, client.GracePeriodSeconds(0))
	}
	awaitLater("after-delete")
	for _, pod := range others {
		if e.Exists(pod) || len(e.Records(pod)) > 0 {
			t.Errorf("pod %s is held or has a record", pod.Name)
		}
	}
}

func TestPodThatLosesItsLabelIsReleased(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	held := failingHold(e, s)
	living := createUnscheduled(e, "hold", "living")
	if !slices.Contains(living.Finalizers, v1alpha1.FinalizerCleanup) {
		t.Fatal("the pod was not held to begin with")
	}
	e.Patch(living, dropPolicyLabel)
	awaitFinalizer(e, living, v1alpha1.FinalizerCleanup, false)
	e.Delete(living)
	e.AwaitGone(living)

	e.Patch(held, dropPolicyLabel)
	e.AwaitGone(held)
	e.AwaitRecord(held)
	expectCalls(e, s, "/refused", 1)
	if records := e.Records(living); len(records) > 0 {
		t.Errorf("the released pod has the record %s", records[0].Name)
	}
}
