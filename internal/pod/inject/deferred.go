package inject

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/policy/validate"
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
	container.Name = entry.Name
	// A policy that was stored before one of these checks existed is still in force.
	if errs := validate.Container(field.NewPath("container"), container); len(errs) > 0 {
		return container, errs.ToAggregate()
	}
	if err := cmp.Or(clash(container, a.spec, a.Deferred), lack(container, a.spec)); err != nil {
		return container, err
	}
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	container.Command = slices.Concat([]string{plan.AgentPath, plan.CommandDefer, "--"}, container.Command)
	if container.SecurityContext == nil && len(a.spec.Containers) > 0 {
		container.SecurityContext = hardening(a.spec.Containers[0].SecurityContext)
		nameNonRootUser(&container, a.spec.SecurityContext)
	}
	err = a.sizer.addDeferred(&container)
	return container, err
}

// nameNonRootUser keeps an image that runs as root from failing runAsNonRoot. As a sidecar it would block the whole pod.
func nameNonRootUser(container *corev1.Container, pod *corev1.PodSecurityContext) {
	own, pod := cmp.Or(container.SecurityContext, &corev1.SecurityContext{}), cmp.Or(pod, &corev1.PodSecurityContext{})
	if nonRoot := cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot); nonRoot != nil && *nonRoot && cmp.Or(own.RunAsUser, pod.RunAsUser) == nil {
		own.RunAsUser = new(int64(imageUser))
		container.SecurityContext = own
	}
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
