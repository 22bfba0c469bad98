package inject

import (
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
)

// InstallerName is the init container that copies the agent into the pod.
const InstallerName = "postlude-install"

const (
	volumeBin = "postlude-bin"
	volumeRun = "postlude-run"
	volumePod = "postlude-pod"

	// agentInImage is the agent's path in Postlude's image, and imageUser that image's user.
	agentInImage = "/postlude-agent"
	imageUser    = 65532
)

func isOurVolume(name string) bool {
	return name == volumeBin || name == volumeRun || name == volumePod
}

func mounts() []corev1.VolumeMount {
	return []corev1.VolumeMount{
		{Name: volumeBin, MountPath: plan.BinDir, ReadOnly: true},
		{Name: volumeRun, MountPath: plan.RunDirInVolume},
		{Name: volumePod, MountPath: plan.PodDir, ReadOnly: true},
	}
}

func fieldRef(field string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: field}
}

func volumes(spec *corev1.PodSpec) []corev1.Volume {
	file := func(path, field string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: path, FieldRef: fieldRef(field)}
	}
	annotation := func(key string) string { return "metadata.annotations['" + key + "']" }
	return []corev1.Volume{
		{Name: volumeBin, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		// In memory, so that a notice can be written when a full disk is the reason.
		{Name: volumeRun, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{
			Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse("8Mi")),
		}}},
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
}

// tokenLife makes the token outlast the grace period. The kubelet renews it
// when a fifth of its life is left, and not at all once the pod is terminating.
func tokenLife(grace time.Duration) time.Duration {
	const slack, longest = 10 * time.Minute, 365 * 24 * time.Hour
	return min(max(5*(min(grace, longest)+slack), time.Hour), longest)
}

func installer(spec *corev1.PodSpec, agent Agent) corev1.Container {
	security := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		ReadOnlyRootFilesystem:   new(true),
		RunAsNonRoot:             new(true),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	// Otherwise the user is the pod's or the image's, which suits platforms that assign ranges.
	if pod := spec.SecurityContext; pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0 {
		security.RunAsUser = new(int64(imageUser))
	}
	return corev1.Container{
		Name:                     InstallerName,
		Image:                    agent.Image,
		ImagePullPolicy:          agent.PullPolicy,
		Command:                  []string{agentInImage, plan.CommandInstall},
		Resources:                installerResources(spec),
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts:             []corev1.VolumeMount{{Name: volumeBin, MountPath: path.Dir(plan.InstallPath)}, mounts()[0]},
	}
}
