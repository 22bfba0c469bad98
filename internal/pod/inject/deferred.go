package inject

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
)

// deferredPlans adds the deferred containers that fit the pod to the layout, and
// returns their plans. One that does not fit is left out: it must not keep the pod from running.
func (a *arranger) deferredPlans() []plan.Plan {
	var plans []plan.Plan
	for _, entry := range a.policy.DeferContainers {
		container, err := a.deferredContainer(entry)
		if err != nil {
			a.warn(fmt.Sprintf("deferred container %q is left out: %v", entry.Name, err))
			continue
		}
		a.Deferred = append(a.Deferred, container)
		plans = append(plans, plan.Plan{
			Container: container.Name,
			Endpoint:  &plan.Endpoint{},
			Announce:  true,
			Defer: &plan.Deferred{
				Name:           entry.Name,
				When:           record.When(entry.When),
				Timeout:        entry.Timeout.Or(v1alpha1.DefaultDeferTimeout),
				Needs:          a.needsOf(v1alpha1.StageDefer, entry.Name, entry.Name),
				InitContainers: a.initContainers(),
			},
		})
	}
	return plans
}

// initContainers names the pod's own init containers that are not sidecars.
func (a *arranger) initContainers() []string {
	var names []string
	for _, container := range a.spec.InitContainers {
		if !kube.IsSidecar(&container) && !isInjected(container) {
			names = append(names, container.Name)
		}
	}
	return names
}

func (a *arranger) deferredContainer(entry v1alpha1.DeferContainer) (corev1.Container, error) {
	container, err := entry.DecodeContainer()
	if err != nil {
		return container, err
	}
	for _, other := range slices.Concat(a.spec.InitContainers, a.spec.Containers) {
		if other.Name == entry.Name && !isInjected(other) {
			return container, fmt.Errorf("the pod already has a container named %q", entry.Name)
		}
	}
	for _, volume := range volumesUsed(container) {
		if !slices.ContainsFunc(a.spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume }) {
			return container, fmt.Errorf("the pod has no volume %q", volume)
		}
	}
	container.Name = entry.Name
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	container.Command = slices.Concat([]string{plan.AgentPath, plan.CommandDefer, "--"}, container.Command)
	// Resources for the whole pod cover it, and requests of its own would exceed them.
	if len(container.Resources.Requests) == 0 && len(container.Resources.Limits) == 0 && a.spec.Resources == nil {
		defaults := deferredResources(a.spec)
		container.Resources.Requests, container.Resources.Limits = defaults.Requests, defaults.Limits
	}
	if container.SecurityContext == nil && len(a.spec.Containers) > 0 {
		container.SecurityContext = hardening(a.spec.Containers[0].SecurityContext)
		nameNonRootUser(&container, a.spec.SecurityContext)
	}
	return container, nil
}

// nameNonRootUser keeps an image that runs as root from failing runAsNonRoot. As a sidecar it would block the whole pod.
func nameNonRootUser(container *corev1.Container, pod *corev1.PodSecurityContext) {
	own, pod := cmp.Or(container.SecurityContext, &corev1.SecurityContext{}), cmp.Or(pod, &corev1.PodSecurityContext{})
	if nonRoot := cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot); nonRoot != nil && *nonRoot && cmp.Or(own.RunAsUser, pod.RunAsUser) == nil {
		own.RunAsUser = new(int64(imageUser))
		container.SecurityContext = own
	}
}

func volumesUsed(container corev1.Container) []string {
	var names []string
	for _, mount := range container.VolumeMounts {
		names = append(names, mount.Name)
	}
	for _, device := range container.VolumeDevices {
		names = append(names, device.Name)
	}
	return names
}

// hardening copies from the pod's first container what Pod Security asks of
// every container, and the user who owns that container's files. It copies no privilege.
func hardening(from *corev1.SecurityContext) *corev1.SecurityContext {
	if from == nil {
		return nil
	}
	from = from.DeepCopy()
	copied := &corev1.SecurityContext{RunAsNonRoot: from.RunAsNonRoot}
	if from.RunAsUser != nil && *from.RunAsUser != 0 {
		copied.RunAsUser, copied.RunAsGroup = from.RunAsUser, from.RunAsGroup
	}
	if from.AllowPrivilegeEscalation != nil && !*from.AllowPrivilegeEscalation {
		copied.AllowPrivilegeEscalation = new(false)
	}
	if from.Capabilities != nil && len(from.Capabilities.Drop) > 0 {
		copied.Capabilities = &corev1.Capabilities{Drop: from.Capabilities.Drop}
	}
	if from.SeccompProfile != nil && from.SeccompProfile.Type != corev1.SeccompProfileTypeUnconfined {
		copied.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	return copied
}
