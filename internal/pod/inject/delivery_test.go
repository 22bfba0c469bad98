package inject

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/internal/wire/plan"
)

func TestMountedAgentNeedsAVolumeOnlyWhereShmIsNotShared(t *testing.T) {
	const policy = "{containers: [{name: app}], deferContainers: [{name: d, container: {image: i, command: [c]}}]}"
	mounting := func(path string) string {
		return "volumes: [{name: v}], containers: [{name: app}, {name: b, volumeMounts: [{name: v, mountPath: " + path + "}]}]"
	}
	for spec, want := range map[string]string{
		"containers: [{name: app}]":                           plan.RunDirInShm,
		"containers: [{name: app}], hostIPC: true":            plan.RunDirInVolume,
		"containers: [{name: app}], runtimeClassName: gvisor": plan.RunDirInVolume,
		mounting("/dev/shm/"):                                 plan.RunDirInVolume,
		mounting("/dev"):                                      plan.RunDirInVolume,
		mounting("/dev/shm/cache"):                            plan.RunDirInShm,
		mounting("/dev/sh"):                                   plan.RunDirInShm,
	} {
		raw, _ := admitBy(t, Mounted, []byte("metadata: {name: p}\nspec: {"+spec+"}"), policy)
		pod := parse[corev1.Pod](raw)
		hasEmptyDir := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
		if DeliveryOf(&pod.Spec) != Mounted || names(pod.Spec.InitContainers) != "d" || hasEmptyDir != (want == plan.RunDirInVolume) ||
			strings.Count(string(raw), want+"/") != len(pod.Spec.Containers)+1 || pod.Annotations[annotationSafeToEvict] != "" {
			t.Errorf("%s: want the files in %s, got %s", spec, want, raw)
		}
	}
}
