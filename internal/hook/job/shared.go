package job

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/notice"
)

// A Job that waits to start is checked again, and for a claim that means listing its namespace. All Jobs share this rate.
const claimRechecksPerSecond, claimRechecksAtOnce = 2, 4

// SharedVolume keeps a hook that may be a wipe from a volume that other pods have. Its author takes that for the pod's own.
// It lists pods, so it is for the time from just before an attempt starts until its pod runs.
func (d *Driver) SharedVolume(ctx context.Context, t driver.Task, current driver.State) (*driver.Obstacle, error) {
	if current > driver.Starting {
		return nil, nil
	}
	volumes := mayWipe(t)
	if current == driver.Starting && slices.ContainsFunc(volumes, isClaim) && !d.claimRechecks.TryAccept() {
		volumes = slices.DeleteFunc(volumes, isClaim)
	}
	if len(volumes) == 0 {
		return nil, nil
	}
	others, err := d.sharers(ctx, t.Pod, volumes)
	if err != nil {
		return nil, fmt.Errorf("looking for other pods with the volumes of %s: %w", t.Pod.Name, err)
	}
	for _, other := range others {
		if other.DeletionTimestamp != nil { // One that restarts still wants its data.
			if forGood, err := t.GoesForGood(ctx, other); err != nil {
				return nil, err
			} else if forGood {
				continue
			}
		}
		return firstShared(volumes, "pod "+other.Name, func(v corev1.Volume) bool { return shares(other, t.Pod, v) }), nil
	}
	if t.Notice.Reason == notice.ReasonScaleDown { // They need not exist just now.
		return firstShared(volumes, "the replicas that remain", func(v corev1.Volume) bool { return ofAllReplicas(t.Pod, v) }), nil
	}
	return nil, nil
}

// sharers lists the pods of the namespace that share any of these volumes with the subject.
func (d *Driver) sharers(ctx context.Context, subject *corev1.Pod, volumes []corev1.Volume) (others []*corev1.Pod, err error) {
	where := []client.ListOption{client.InNamespace(subject.Namespace)}
	if !slices.ContainsFunc(volumes, isClaim) {
		where = append(where, client.MatchingFields{"spec.nodeName": subject.Spec.NodeName})
	}
	err = kubeclient.EachPage(ctx, d.cluster.Live, &corev1.PodList{}, func(page *corev1.PodList) {
		for i := range page.Items {
			if other := &page.Items[i]; slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return shares(other, subject, v) }) {
				others = append(others, other.DeepCopy())
			}
		}
	}, where...)
	return others, err
}

func isClaim(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }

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

// shares reports whether another pod has this volume of the subject. Neither a hook's pod counts, nor one that has finished and stays.
func shares(other, subject *corev1.Pod, volume corev1.Volume) bool {
	if other.UID == subject.UID || (kube.Finished(other) && other.DeletionTimestamp == nil) || other.Labels[v1alpha1.LabelSubjectUID] != "" {
		return false
	}
	return slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool {
		if isClaim(volume) {
			return isClaim(v) && v.PersistentVolumeClaim.ClaimName == volume.PersistentVolumeClaim.ClaimName
		}
		return v.HostPath != nil && other.Spec.NodeName == subject.Spec.NodeName && writesWithin(&other.Spec, v, volume.HostPath.Path)
	})
}

// writesWithin reports whether a container can write to a mount of the host path v that is dir or lies beneath it.
// Agents read all over a node, and many can write to the whole of it, so neither counts.
func writesWithin(spec *corev1.PodSpec, v corev1.Volume, dir string) bool {
	dir = strings.TrimSuffix(path.Clean(dir), "/") + "/"
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name == v.Name && !m.ReadOnly && strings.HasPrefix(path.Join(v.HostPath.Path, m.SubPath)+"/", dir)
		})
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
