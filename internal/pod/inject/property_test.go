package inject

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelpers "k8s.io/component-helpers/resource"

	"postlude.dev/postlude/internal/wire/plan"
)

type dice struct{ *rand.Rand }

func (d dice) pick(options ...string) string { return options[d.IntN(len(options))] }

// some returns the entries, each with an even chance.
func (d dice) some(entries ...string) string {
	return strings.Join(slices.DeleteFunc(entries, func(e string) bool { return e == "" || d.IntN(2) == 0 }), ", ")
}

func (d dice) pod() string {
	resources := d.pick("{}", "{requests: {cpu: 50m}}", "{requests: {cpu: 2, memory: 1Gi}, limits: {cpu: 2, memory: 1Gi}}")
	container := func(name, more string) string {
		return fmt.Sprintf("{name: %s, image: i, resources: %s, %s%s}", name, resources, more, d.some(
			"command: [run]", "args: [x]", "env: [{name: A, value: b}]", "ports: [{name: web, containerPort: 80}]",
			"lifecycle: "+d.pick("{}", "{postStart: {sleep: {seconds: 1}}}", "{preStop: {sleep: {seconds: 1}}}", "{preStop: {exec: {command: [bye]}}}", "{preStop: {tcpSocket: {port: 1}}}")))
	}
	return fmt.Sprintf("metadata: {%s}\nspec: {initContainers: [%s], containers: [%s, %s], %s}",
		d.some("annotations: {"+annotationSafeToEvict+": cache}", "finalizers: [other.example/f]", "labels: {a: b}"),
		d.some(container("setup", ""), container("mesh", "restartPolicy: Always, ")),
		container("app", ""), d.some(container("proxy", "")),
		d.some("volumes: [{name: data, emptyDir: {}}]", "hostPID: true", "hostIPC: true", "securityContext: {runAsUser: 0}"))
}

func (d dice) delivery() Delivery { return []Delivery{Mounted, Copied, CopiedToMemory}[d.IntN(3)] }

func (d dice) policy() string {
	entry := func(name string) string {
		return fmt.Sprintf("{name: %q, steps: [%s], %s}", name,
			d.some("{name: a, sleep: 1s}", "{name: b, http: {port: web}}", "{name: c, awaitExit: {container: app}}"),
			d.pick("", "stop: {}", "stop: {mode: Supervisor}", "stop: {mode: Supervisor, entrypoint: [entry]}"))
	}
	return fmt.Sprintf("containers: [%s]\ndeferContainers: [%s]\ncleanup: [%s]",
		d.some(entry("app"), entry("mesh"), entry("*")),
		d.some("{name: d1, container: {image: i, command: [c], resources: "+d.pick("{}", "{requests: {cpu: 1}}", "{limits: {memory: 1Gi}}")+"}}", "{name: d2, container: {image: i, command: [c], volumeMounts: [{name: data, mountPath: /d}]}}"),
		d.some("{name: c}"))
}

// flaw returns what the API server would refuse, or the kubelet trip over, among the things that injection touches.
func flaw(pod *corev1.Pod, delivery Delivery) string {
	seen := map[string]bool{}
	twice := func(key string) bool {
		defer func() { seen[key] = true }()
		return seen[key]
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == VolumeBin && (volume.Image == nil) != strings.HasPrefix(names(pod.Spec.InitContainers), InstallerName) {
			return "the installer does not go with the volume"
		}
		if twice("volume " + volume.Name) {
			return "two volumes named " + volume.Name
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if twice("container " + c.Name) {
			return "two containers named " + c.Name
		}
		for _, mount := range c.VolumeMounts {
			if twice(c.Name+" "+mount.MountPath) || !seen["volume "+mount.Name] {
				return "a bad mount at " + mount.MountPath
			}
		}
		for _, variable := range c.Env {
			if twice(c.Name + " $" + variable.Name) {
				return "two variables named " + variable.Name
			}
		}
		usesAgent := runsAgent(preStop(&c)) || slices.Contains(c.Command, plan.AgentPath)
		if usesAgent && (PlanOf(&c) == nil || !seen[c.Name+" "+plan.BinDir] || DeliveryOf(&pod.Spec) != delivery) {
			return c.Name + " runs an agent that it does not have"
		}
		if strings.Count(strings.Join(c.Command, " "), plan.AgentPath) > 1 || (len(c.Command) > 0 && c.Command[len(c.Command)-1] == "--") {
			return c.Name + " has the command " + strings.Join(c.Command, " ")
		}
	}
	return ""
}

func qos(pod *corev1.Pod) corev1.PodQOSClass {
	some, all := false, true
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		some = some || len(c.Resources.Requests)+len(c.Resources.Limits) > 0
		all = all && len(c.Resources.Limits) == 2 && equality.Semantic.DeepEqual(c.Resources.Requests, c.Resources.Limits)
	}
	switch {
	case all:
		return corev1.PodQOSGuaranteed
	case some:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}

func TestInjectionHoldsForAnyPodAndPolicy(t *testing.T) {
	for seed := range uint64(200) {
		d := dice{rand.New(rand.NewPCG(seed, 1))}
		written, policy, delivery := []byte(d.pod()), d.policy(), d.delivery()
		before := written
		if seed%2 == 1 {
			before, _ = admitBy(t, d.delivery(), written, d.pick(policy, d.policy())) // A copy of a pod that had another delivery or policy.
		}
		once, _ := admitBy(t, delivery, before, policy)
		original, pod := parse[corev1.Pod](written), parse[corev1.Pod](once)
		fail := func(what string) {
			t.Fatalf("seed %d: %s\npod: %s\npolicy: %s\nresult: %s", seed, what, written, policy, once)
		}

		if _, again := admitBy(t, delivery, once, policy); len(again.Patch) > 0 {
			fail("twice is not once: " + string(must(json.Marshal(again.Patch))))
		}
		if found := flaw(pod, delivery); found != "" {
			fail(found)
		}
		if qos(pod) != qos(original) {
			fail("the QoS class has changed")
		}
		options := resourcehelpers.PodResourcesOptions{}
		if !strings.Contains(policy, "container: {image") && !equality.Semantic.DeepEqual(resourcehelpers.PodRequests(pod, options), resourcehelpers.PodRequests(original, options)) {
			fail("the agent has added to the pod's requests")
		}
		fresh, _ := admitBy(t, delivery, written, policy)
		for i, c := range parse[corev1.Pod](fresh).Spec.Containers {
			if got := pod.Spec.Containers[i]; !slices.Equal(got.Command, c.Command) || !equality.Semantic.DeepEqual(PlanOf(&got), PlanOf(&c)) {
				fail("an earlier injection shows through in " + c.Name)
			}
		}
	}
}
