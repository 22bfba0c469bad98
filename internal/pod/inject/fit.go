package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// clash names what a deferred container claims that another container, of the pod or deferred earlier, has.
func clash(deferred corev1.Container, spec *corev1.PodSpec, earlier []corev1.Container) error {
	own := slices.DeleteFunc(slices.Concat(spec.InitContainers, spec.Containers), isInjected)
	for _, other := range slices.Concat(own, earlier) {
		if other.Name == deferred.Name {
			return fmt.Errorf("the pod already has a container named %q", deferred.Name)
		}
		for _, port := range deferred.Ports {
			if port.HostPort != 0 && slices.ContainsFunc(other.Ports, func(p corev1.ContainerPort) bool {
				return p.HostPort == port.HostPort && cmp.Or(p.Protocol, corev1.ProtocolTCP) == cmp.Or(port.Protocol, corev1.ProtocolTCP)
			}) {
				return fmt.Errorf("container %q has the hostPort %d", other.Name, port.HostPort)
			}
		}
	}
	return nil
}

// lack names what a deferred container needs and the pod does not have. The API server would refuse the pod for it.
func lack(deferred corev1.Container, spec *corev1.PodSpec) error {
	isClaim := func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }
	for _, mount := range deferred.VolumeMounts {
		if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
			return fmt.Errorf("the pod has no volume %q", mount.Name)
		}
	}
	for _, device := range deferred.VolumeDevices {
		if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == device.Name && isClaim(v) }) {
			return fmt.Errorf("the pod has no volume %q that is a claim", device.Name)
		}
	}
	for _, claim := range deferred.Resources.Claims {
		if !slices.ContainsFunc(spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.Name == claim.Name }) {
			return fmt.Errorf("the pod has no resource claim %q", claim.Name)
		}
	}
	for _, port := range deferred.Ports {
		if spec.HostNetwork && port.HostPort != 0 && port.HostPort != port.ContainerPort {
			return fmt.Errorf("under hostNetwork, its hostPort %d must equal its containerPort", port.HostPort)
		}
	}
	restartsOnResize := func(p corev1.ContainerResizePolicy) bool { return p.RestartPolicy == corev1.RestartContainer }
	if spec.RestartPolicy == corev1.RestartPolicyNever && slices.ContainsFunc(deferred.ResizePolicy, restartsOnResize) {
		return errors.New("its resizePolicy restarts it, and the pod's restartPolicy is Never")
	}
	if own := deferred.SecurityContext; own != nil && ptr.Deref(own.ProcMount, "") == corev1.UnmaskedProcMount && ptr.Deref(spec.HostUsers, true) {
		return errors.New("its procMount is Unmasked, which needs a pod with hostUsers: false")
	}
	return nil
}
