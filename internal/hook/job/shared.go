package job

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/notice"
)

// SharedVolume keeps a hook that may be a wipe from a volume that other pods have. Its author takes that for the pod's own.
// It lists the namespace's pods, so it is for the moment before an attempt starts.
func (d *Driver) SharedVolume(ctx context.Context, t driver.Task) (*driver.Obstacle, error) {
	volumes := mayWipe(t)
	if len(volumes) == 0 {
		return nil, nil
	}
	var found *driver.Obstacle
	err := kubeclient.EachPage(ctx, d.cluster.Live, &corev1.PodList{}, func(page *corev1.PodList) {
		for i := 0; i < len(page.Items) && found == nil; i++ {
			other := &page.Items[i]
			found = firstShared(volumes, "pod "+other.Name, func(v corev1.Volume) bool { return shares(other, t.Pod, v) })
		}
	}, client.InNamespace(t.Pod.Namespace))
	if err != nil {
		return nil, fmt.Errorf("looking for other pods with the volumes of %s: %w", t.Pod.Name, err)
	}
	if found == nil && t.Notice.Reason == notice.ReasonScaleDown { // They need not exist just now.
		found = firstShared(volumes, "the replicas that remain", func(v corev1.Volume) bool { return ofAllReplicas(t.Pod, v) })
	}
	return found, nil
}

// mayWipe returns the volumes of a pod that goes for good which its guarded cleanup can write to.
func mayWipe(t driver.Task) []corev1.Volume {
	if t.Hook.Job == nil || t.Stage != v1alpha1.StageCleanup || t.Notice.Intention != notice.IntentionNoRestart || !t.InSequence().Guarded() {
		return nil
	}
	template, err := buildTemplate(t, t.Notice)
	if err != nil {
		return nil // Starting the Job reports it.
	}
	return slices.DeleteFunc(slices.Clone(template.Spec.Volumes), func(v corev1.Volume) bool {
		return !slices.Contains(t.Hook.Job.PodVolumes, v.Name) || !kube.Writes(&template.Spec, v)
	})
}

// shares reports whether a pod that lives on, and is no hook's, has this volume of the subject.
// A host path counts only if the pod writes to it, since agents read all over a node.
func shares(other, subject *corev1.Pod, volume corev1.Volume) bool {
	if other.UID == subject.UID || kube.Ending(other) || other.Labels[v1alpha1.LabelSubjectUID] != "" {
		return false
	}
	return slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.ClaimName
		}
		return v.HostPath != nil && path.Clean(v.HostPath.Path) == path.Clean(volume.HostPath.Path) &&
			other.Spec.NodeName == subject.Spec.NodeName && kube.Writes(&other.Spec, v)
	})
}

// ofAllReplicas reports whether the volume is a claim that the pod's template names. A claim of one pod alone is named after it.
func ofAllReplicas(pod *corev1.Pod, v corev1.Volume) bool {
	claim := v.PersistentVolumeClaim
	return claim != nil && claim.ClaimName != v.Name+"-"+pod.Name && claim.ClaimName != pod.Name+"-"+v.Name
}

func firstShared(volumes []corev1.Volume, with string, shared func(corev1.Volume) bool) *driver.Obstacle {
	i := slices.IndexFunc(volumes, shared)
	if i < 0 {
		return nil
	}
	return &driver.Obstacle{Fixable: true, Why: fmt.Sprintf(
		"%s is shared with %s; if the hook may write to it all the same, name it in the podTemplate's volumes in place of podVolumes, "+
			"and for a host path set placement: SameNode", describe(volumes[i]), with)}
}

func describe(v corev1.Volume) string {
	if v.HostPath != nil {
		return "host path " + v.HostPath.Path
	}
	return "claim " + v.PersistentVolumeClaim.ClaimName
}
