//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func deferredWith(fields string) string {
	return fmt.Sprintf("deferContainers: [{name: last, container: {image: %q, command: [sh, -c, 'head -c 2000000 /dev/zero | gzip | wc -c']%s}}]",
		harness.ImageBusybox, entries(fields))
}

// milliCPU is the request that the scheduler counts for the pod.
func milliCPU(pod *corev1.Pod) int64 {
	requests := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
	return requests.Cpu().MilliValue()
}

// dryRun returns a pod of the policy "p" as it would be stored. spec is the entries of a flow mapping.
func dryRun(e *harness.Env, spec string) (*corev1.Pod, error) {
	e.T.Helper()
	pod := podUnder(e, "p", "dry")
	e.Must(yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec))
	return pod, e.Client.Create(e.Ctx, pod, client.DryRunAll)
}

func appWith(resources string) string {
	return "containers: [{name: app, image: i, resources: " + resources + "}]"
}

func TestDeferredContainerAddsLittleToTheRequest(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", deferredWith(""))
	pod := witnesses{kind: "Pod", program: "resources: {requests: {cpu: 100m, memory: 32Mi}, limits: {cpu: 500m, memory: 64Mi}}"}.start(e)[0]
	if cpu := milliCPU(pod); cpu > 105 || pod.Status.QOSClass != corev1.PodQOSBurstable {
		t.Errorf("the pod is %s, and requests %dm", pod.Status.QOSClass, cpu)
	}
	e.Delete(pod)
	e.ExpectAction(e.AwaitRecord(pod), "last", v1alpha1.ResultSucceeded)
}

func TestDeferredContainerLeavesThePodAdmittedAndInItsClass(t *testing.T) {
	e := harness.New(t)
	expect := func(spec string, class corev1.PodQOSClass) {
		t.Helper()
		pod, err := dryRun(e, spec)
		if err != nil || pod.Status.QOSClass != class || !harness.IsInjected(pod) {
			t.Errorf("%s: want a %s pod with the deferred container, got %s, %v and %v", spec, class, pod.Status.QOSClass, pod.Spec.InitContainers, err)
		}
	}
	for _, asked := range []string{"", "resources: {requests: {cpu: 500m}, limits: {cpu: 1, memory: 256Mi}}"} {
		e.Policy("p", deferredWith(asked))
		expect(appWith("{}"), corev1.PodQOSBestEffort)
		expect(appWith("{requests: {cpu: 100m}}"), corev1.PodQOSBurstable)
		expect(appWith("{limits: {cpu: 200m, memory: 64Mi}}"), corev1.PodQOSGuaranteed)
		if e.AtLeast("1.34") {
			expect(appWith("{requests: {cpu: 200m}}")+", resources: {limits: {cpu: 200m, memory: 64Mi}}", corev1.PodQOSGuaranteed)
			expect(appWith("{}")+", resources: {requests: {cpu: 100m}}", corev1.PodQOSBurstable)
		}
	}
	e.Apply(`
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec:
  limits: [{type: Container, min: {cpu: 10m, memory: 20Mi}, max: {cpu: 400m, memory: 128Mi}, maxLimitRequestRatio: {cpu: 3, memory: 3}}]
`)
	burstable, copied := appWith("{requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: 300m, memory: 96Mi}}"), e.CopyAgent()
	e.Eventually("the LimitRange to be heeded", func() error {
		pod, err := dryRun(e, burstable)
		if err == nil && pod.Spec.InitContainers[len(pod.Spec.InitContainers)-1].Resources.Limits.Cpu().MilliValue() != 400 {
			return fmt.Errorf("the pod has %v", pod.Spec.InitContainers)
		}
		return err
	})
	e.Policy("p", deferredWith(""))
	expect(burstable, corev1.PodQOSBurstable)
	expect(burstable+", "+copied, corev1.PodQOSBurstable)
	expect(appWith("{}")+", "+copied, corev1.PodQOSGuaranteed) // The LimitRange's maximum is its default.
}

func TestDeferredContainerKeepsThePodsRatio(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", deferredWith(""))
	e.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: limits}, spec: {limits: [{type: Pod, maxLimitRequestRatio: {memory: 2}}]}}`)
	e.Eventually("the pod to be admitted with a request that fits the ratio", func() error {
		pod, err := dryRun(e, appWith("{requests: {cpu: 10m, memory: 32Mi}, limits: {cpu: 200m, memory: 64Mi}}"))
		if added := pod.Spec.InitContainers; err == nil && (len(added) == 0 || added[len(added)-1].Resources.Requests.Memory().String() != "32Mi") {
			return fmt.Errorf("the pod has %v", added)
		}
		return err
	})
}

func TestResizeLowersWhatTheNodeCounts(t *testing.T) {
	e := witnessTest(t)
	copied := e.CopyAgent()
	for name, resources := range map[string]string{
		"burstable":  "{requests: {cpu: %[1]s}}",
		"guaranteed": "{requests: {cpu: %[1]s}, limits: {cpu: %[1]s}}",
	} {
		pod := witnesses{kind: "Pod", name: name, pod: copied, program: "resources: " + fmt.Sprintf(resources, "400m, memory: 64Mi")}.start(e)[0]
		if e.AtLeast("1.33") {
			e.Kubectl("patch", "pod", name, "--subresource", "resize", "--patch", "spec: {containers: [{name: app, resources: "+fmt.Sprintf(resources, "50m")+"}]}")
			pod = e.Pod(name)
		} else { // As a webhook after ours would.
			e.Must(yaml.Unmarshal(fmt.Appendf(nil, resources, "50m"), &pod.Spec.Containers[0].Resources))
		}
		if cpu := milliCPU(pod); cpu != 50 || !hasInstaller(pod) {
			t.Errorf("after a resize to 50m, the %s pod requests %dm, with the init containers %v", name, cpu, pod.Spec.InitContainers)
		}
	}
}

func TestPolicyWithAnInvalidDeferredContainerIsRefused(t *testing.T) {
	e := harness.New(t)
	for fields, want := range map[string]string{
		"ports: [{containerPort: 70000}]":                                     "ports[0].containerPort",
		"env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.nome}}}]": "env[0].valueFrom.fieldRef",
		"volumeMounts: [{name: data, mountPath: /data, subPath: ../up}]":      "subPath",
	} {
		err := e.TryApply("apiVersion: postlude.dev/v1alpha1\nkind: TerminationPolicy\nmetadata: {name: p}\nspec: {" + deferredWith(fields) + "}")
		expectRefusal(e, fields, err, "spec.deferContainers[0].container.", want)
	}
}
