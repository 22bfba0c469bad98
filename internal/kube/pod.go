package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Finished reports whether the pod is in a terminal phase. That does not prove
// that its processes have stopped: the control plane fails the pods of lost nodes.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Ending reports whether the pod has been deleted or has finished.
func Ending(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || Finished(pod) }

// Statuses lists the statuses of the pod's init containers, then of its regular ones.
func Statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// Status returns one container's status, or nil.
func Status(pod *corev1.Pod, container string) *corev1.ContainerStatus {
	for _, status := range Statuses(pod) {
		if status.Name == container {
			return &status
		}
	}
	return nil
}

// Running lists the containers that the pod's status shows as running.
func Running(pod *corev1.Pod) []string {
	var names []string
	for _, status := range Statuses(pod) {
		if status.State.Running != nil {
			names = append(names, status.Name)
		}
	}
	return names
}

// HasAddress reports whether the address in the pod's status is still the pod's: it has not begun to end, and its sandbox is up.
func HasAddress(pod *corev1.Pod) bool {
	sandboxDown := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status != corev1.ConditionTrue
	})
	return pod.Status.PodIP != "" && !Ending(pod) && !sandboxDown
}

// IsSidecar reports whether an init container is a native sidecar.
func IsSidecar(container *corev1.Container) bool {
	return container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// LongRunning lists the pod's native sidecars, then its regular containers. The pointers are into the pod.
func LongRunning(spec *corev1.PodSpec) []*corev1.Container {
	var containers []*corev1.Container
	for i := range spec.InitContainers {
		if IsSidecar(&spec.InitContainers[i]) {
			containers = append(containers, &spec.InitContainers[i])
		}
	}
	for i := range spec.Containers {
		containers = append(containers, &spec.Containers[i])
	}
	return containers
}

// Writes reports whether any container of the pod can write to the volume.
func Writes(spec *corev1.PodSpec, volume corev1.Volume) bool {
	if claim := volume.PersistentVolumeClaim; claim != nil && claim.ReadOnly {
		return false
	}
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume.Name })
	})
}

// HasHostPath reports whether any of the named volumes of a pod, which may be nil, is a host path.
func HasHostPath(pod *corev1.Pod, volumes []string) bool {
	return pod != nil && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && slices.Contains(volumes, v.Name)
	})
}

// Grace is the grace period that the pod asks for.
func Grace(spec *corev1.PodSpec) time.Duration {
	if spec.TerminationGracePeriodSeconds == nil {
		return corev1.DefaultTerminationGracePeriodSeconds * time.Second
	}
	return Seconds(*spec.TerminationGracePeriodSeconds)
}

// Seconds converts a count of seconds from the API, where ten years stands for anything longer.
func Seconds(seconds int64) time.Duration {
	const tenYears = 10 * 365 * 24 * 60 * 60
	return time.Duration(min(seconds, tenYears)) * time.Second
}

// IsMirror reports whether the pod only shows a kubelet's static pod.
func IsMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// IsWindows reports whether the pod is meant for a Windows node.
func IsWindows(spec *corev1.PodSpec) bool {
	if spec.OS != nil {
		return spec.OS.Name == corev1.Windows
	}
	if spec.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) {
		return true
	}
	terms := RequiredNodes(spec)
	allowsOthers := func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, requiresWindows)
	}
	return len(terms) > 0 && !slices.ContainsFunc(terms, allowsOthers)
}

func requiresWindows(r corev1.NodeSelectorRequirement) bool {
	return r.Key == corev1.LabelOSStable && r.Operator == corev1.NodeSelectorOpIn &&
		slices.Equal(r.Values, []string{string(corev1.Windows)})
}

// Condition returns the pod's condition of this type if it is true, and otherwise an empty one.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// RequiredNodes returns the terms of the pod's required node affinity.
func RequiredNodes(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return ptr.Deref(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms
}

// ExitTimes returns when the first and the last regular container exited, or the fallback if none has.
func ExitTimes(pod *corev1.Pod, fallback time.Time) (first, last time.Time) {
	var times []time.Time
	for _, status := range pod.Status.ContainerStatuses {
		if exit := status.State.Terminated; exit != nil && exit.FinishedAt.Unix() > 0 {
			times = append(times, exit.FinishedAt.Time)
		}
	}
	if len(times) == 0 {
		return fallback, fallback
	}
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}
