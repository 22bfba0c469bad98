package inject

import (
	"path"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/wire/plan"
)

// InstallerName is the init container that copies the agent into the pod.
const InstallerName = "postlude-install"

const (
	// agentInImage is the agent's path in Postlude's image, and imageUser that image's user.
	agentInImage = "/postlude-agent"
	imageUser    = 65532
)

func installer(spec *corev1.PodSpec, agent Agent, resources corev1.ResourceRequirements) corev1.Container {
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
		Resources:                resources,
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts:             []corev1.VolumeMount{{Name: VolumeBin, MountPath: path.Dir(plan.InstallPath)}, binMount()},
	}
}
