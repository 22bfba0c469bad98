package podcontroller

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/tracker"
)

func TestClassify(t *testing.T) {
	then := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	running := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "uid", Labels: map[string]string{v1alpha1.LabelPolicy: "p"}}}
	with := func(change func(*corev1.Pod)) *corev1.Pod {
		pod := running.DeepCopy()
		change(pod)
		return pod
	}
	recordedAs := func(uid string) *corev1.Pod {
		return with(func(p *corev1.Pod) {
			p.Status.Phase, p.Annotations = corev1.PodSucceeded, map[string]string{v1alpha1.AnnotationRecorded: uid}
		})
	}
	var (
		deleted        = with(func(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: then} })
		finished       = with(func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed })
		unlabelled     = with(func(p *corev1.Pod) { p.Labels = nil })
		successor      = with(func(p *corev1.Pod) { p.UID = "other" })
		recorded, twin = recordedAs("uid"), recordedAs("other")
	)
	for name, c := range map[string]struct {
		seen      tracker.Seen
		live, pod *corev1.Pod
		want      state
	}{
		"it runs":                             {seen: tracker.Seen{Pod: running}, want: stateRunning, pod: running},
		"it is deleted":                       {seen: tracker.Seen{Pod: deleted}, want: stateEnding, pod: deleted},
		"it has finished":                     {seen: tracker.Seen{Pod: finished}, want: stateEnding, pod: finished},
		"it has had its record":               {seen: tracker.Seen{Pod: recorded}, want: stateRecorded, pod: recorded},
		"its annotation is a copy":            {seen: tracker.Seen{Pod: twin}, want: stateEnding, pod: twin},
		"the watch shows it after its end":    {seen: tracker.Seen{Pod: recorded, Done: true}, want: stateDone, pod: recorded},
		"it was removed":                      {seen: tracker.Seen{Pod: deleted, GoneAt: then}, want: stateRemoved, pod: deleted},
		"a successor has its name":            {seen: tracker.Seen{Pod: deleted, GoneAt: then}, live: successor, want: stateRemoved, pod: deleted},
		"it was removed while we were down":   {want: stateRemoved},
		"it lost its label":                   {seen: tracker.Seen{Pod: running, GoneAt: then}, live: unlabelled, want: stateUnlabelled, pod: unlabelled},
		"the watch has yet to see it come in": {live: running, want: stateIgnored},
	} {
		if got, pod := classify("uid", c.seen, c.live); got != c.want || pod != c.pod {
			t.Errorf("%s: got state %d and %v, want state %d and %v", name, got, pod, c.want, c.pod)
		}
	}
}
