package inject

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// installerResources copies those of the regular container with the highest memory limit.
// The installer runs alone, so this adds nothing to the pod's total, keeps its QoS
// class, and passes any quota and LimitRange that the pod passes.
func installerResources(spec *corev1.PodSpec) corev1.ResourceRequirements {
	var largest corev1.ResourceRequirements
	for i, container := range spec.Containers {
		best, limit := largest.Limits.Memory(), container.Resources.Limits.Memory()
		if i == 0 || (!best.IsZero() && (limit.IsZero() || limit.Cmp(*best) > 0)) {
			largest = container.Resources
		}
	}
	return corev1.ResourceRequirements{Requests: withoutDevices(largest.Requests), Limits: withoutDevices(largest.Limits)}
}

// withoutDevices leaves out extended resources and huge pages.
func withoutDevices(all corev1.ResourceList) corev1.ResourceList {
	var kept corev1.ResourceList
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if quantity, ok := all[name]; ok {
			kept = with(kept, name, quantity)
		}
	}
	return kept
}

// deferredResources is for a deferred container whose author set none. It adds
// to the pod's total, so it gets a modest amount of just what every regular
// container sets: that is what a quota or the Guaranteed class would ask for.
func deferredResources(spec *corev1.PodSpec) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: modest(spec, func(c corev1.Container) corev1.ResourceList { return c.Resources.Requests }),
		Limits:   modest(spec, func(c corev1.Container) corev1.ResourceList { return c.Resources.Limits }),
	}
}

func modest(spec *corev1.PodSpec, listOf func(corev1.Container) corev1.ResourceList) corev1.ResourceList {
	var chosen corev1.ResourceList
	for name, ceiling := range map[corev1.ResourceName]resource.Quantity{
		corev1.ResourceCPU:              resource.MustParse("100m"),
		corev1.ResourceMemory:           resource.MustParse("128Mi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("128Mi"),
	} {
		var largest resource.Quantity
		everywhere := len(spec.Containers) > 0
		for _, container := range spec.Containers {
			quantity, ok := listOf(container)[name]
			everywhere = everywhere && ok
			if quantity.Cmp(largest) > 0 {
				largest = quantity
			}
		}
		if everywhere && largest.Cmp(ceiling) < 0 {
			chosen = with(chosen, name, largest)
		} else if everywhere {
			chosen = with(chosen, name, ceiling)
		}
	}
	return chosen
}

func with(list corev1.ResourceList, name corev1.ResourceName, quantity resource.Quantity) corev1.ResourceList {
	if list == nil {
		list = corev1.ResourceList{}
	}
	list[name] = quantity
	return list
}
