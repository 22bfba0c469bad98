package inject

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
)

// VolumeBin is the volume that holds the agent.
const VolumeBin = "postlude-bin"

const (
	volumeRun = "postlude-run"
	volumePod = "postlude-pod"
)

func isOurVolume(name string) bool {
	return name == VolumeBin || name == volumeRun || name == volumePod
}

func binMount() corev1.VolumeMount {
	return corev1.VolumeMount{Name: VolumeBin, MountPath: plan.BinDir, ReadOnly: true}
}

// setMounts gives a container the mounts that the agent needs, and no other of ours.
func setMounts(p *patch, path string, container *corev1.Container, runDir string) {
	wanted := []corev1.VolumeMount{binMount(), {Name: volumePod, MountPath: plan.PodDir, ReadOnly: true}}
	if runDir == plan.RunDirInVolume {
		wanted = append(wanted, corev1.VolumeMount{Name: volumeRun, MountPath: runDir})
	} else {
		removeAll(p, path+"/volumeMounts", &container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volumeRun })
	}
	for _, mount := range wanted {
		ensure(p, path+"/volumeMounts", &container.VolumeMounts, mount, func(m corev1.VolumeMount) bool { return m.MountPath == mount.MountPath })
	}
}

// setVolumes gives the pod these volumes, and no other of ours. One of the right kind is left as it is, since other webhooks may have changed it.
func setVolumes(p *patch, spec *corev1.PodSpec, wanted []corev1.Volume) {
	like := func(a corev1.Volume) func(corev1.Volume) bool {
		return func(b corev1.Volume) bool {
			return a.Name == b.Name && (a.Image == nil) == (b.Image == nil) && inMemory(a) == inMemory(b)
		}
	}
	removeAll(p, pathVolumes, &spec.Volumes, func(v corev1.Volume) bool { return isOurVolume(v.Name) && !slices.ContainsFunc(wanted, like(v)) })
	for _, volume := range wanted {
		ensure(p, pathVolumes, &spec.Volumes, volume, like(volume))
	}
}

func inMemory(volume corev1.Volume) bool {
	return volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumMemory
}

func binVolume(agent Agent) corev1.Volume {
	volume := corev1.Volume{Name: VolumeBin}
	switch agent.Delivery {
	case Mounted:
		volume.Image = &corev1.ImageVolumeSource{Reference: agent.Image, PullPolicy: agent.PullPolicy}
	case CopiedToMemory:
		volume.EmptyDir = &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
	default:
		volume.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	return volume
}

func fieldRef(field string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: field}
}

func volumes(spec *corev1.PodSpec, agent Agent, runDir string) []corev1.Volume {
	file := func(path, field string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: path, FieldRef: fieldRef(field)}
	}
	annotation := func(key string) string { return "metadata.annotations['" + key + "']" }
	all := []corev1.Volume{
		binVolume(agent),
		{Name: volumePod, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
				Audience: plan.Audience, Path: plan.FileToken, ExpirationSeconds: new(int64(tokenLife(kube.Grace(spec)).Seconds())),
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				file(plan.FileCA, annotation(v1alpha1.AnnotationCA)),
				file(plan.FileStamp, annotation(v1alpha1.AnnotationStamp)),
				file(plan.FileName, "metadata.name"),
				file(plan.FileNamespace, "metadata.namespace"),
				file(plan.FileUID, "metadata.uid"),
				file(plan.FileLabels, "metadata.labels"),
				file(plan.FileAnnotations, "metadata.annotations"),
			}}},
		}}}},
	}
	if runDir == plan.RunDirInVolume {
		// In memory, so that a notice can be written when a full disk is the reason.
		all = append(all, corev1.Volume{Name: volumeRun, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{
			Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse("8Mi")),
		}}})
	}
	return all
}

// tokenLife makes the token outlast the grace period. The kubelet renews it
// when a fifth of its life is left, and not at all once the pod is terminating.
func tokenLife(grace time.Duration) time.Duration {
	const slack, longest = 10 * time.Minute, 365 * 24 * time.Hour
	return min(max(5*(min(grace, longest)+slack), time.Hour), longest)
}
