package tracker

import (
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
)

// Trim drops what no part of Postlude reads from a cached pod. A trimmed pod
// must never be written back whole.
func Trim(pod *corev1.Pod) {
	pod.ManagedFields = nil
	delete(pod.Annotations, v1alpha1.AnnotationCA)
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)

	spec := &pod.Spec
	if kube.IsWindows(spec) {
		spec.OS = &corev1.PodOS{Name: corev1.Windows}
	}
	spec.Affinity, spec.TopologySpreadConstraints, spec.SecurityContext, spec.EphemeralContainers = nil, nil, nil, nil
	for i, volume := range spec.Volumes {
		// Only these outlive the pod, for a hook's podVolumes.
		spec.Volumes[i].VolumeSource = corev1.VolumeSource{
			PersistentVolumeClaim: volume.PersistentVolumeClaim, HostPath: volume.HostPath, Ephemeral: volume.Ephemeral,
		}
	}
	trimContainers(spec.InitContainers)
	trimContainers(spec.Containers)
	trimStatuses(pod.Status.InitContainerStatuses)
	trimStatuses(pod.Status.ContainerStatuses)
	pod.Status.EphemeralContainerStatuses = nil
}

func trimContainers(containers []corev1.Container) {
	for i, c := range containers {
		kept := corev1.Container{Name: c.Name, Ports: c.Ports, RestartPolicy: c.RestartPolicy, LivenessProbe: c.LivenessProbe, StartupProbe: c.StartupProbe}
		if len(c.Command) > 0 {
			kept.Command = []string{c.Command[0]}
		}
		for _, variable := range c.Env {
			if variable.Name == plan.EnvPlan {
				kept.Env = []corev1.EnvVar{variable}
			}
		}
		containers[i] = kept
	}
}

func trimStatuses(statuses []corev1.ContainerStatus) {
	for i, s := range statuses {
		statuses[i] = corev1.ContainerStatus{Name: s.Name, Ready: s.Ready, RestartCount: s.RestartCount, State: s.State, LastTerminationState: s.LastTerminationState}
	}
}
