package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/notice"
)

const (
	// annotationOrigin on a Job holds its [origin].
	annotationOrigin = "postlude.dev/origin"
	// AnnotationNotice on a Job's pod holds the notice, which a volume turns into a file.
	AnnotationNotice = "postlude.dev/notice"

	noticeVolume = "postlude-notice"
	noticeDir    = "/.postlude/notice"
	noticeFile   = "notice.json"

	// backstop is how long after its deadline Kubernetes ends a Job that we have not.
	backstop = 10 * time.Second
	// keepFailed is how long a Job stays once it has failed, where the record does not show its output.
	keepFailed = 15 * time.Minute
	// killAtOnce is the grace period of a hook's pod, in seconds. With 0, the pod would
	// leave the API before its kubelet had stopped it, and nobody would know when it had.
	killAtOnce int64 = 1
)

// origin ties a Job to its action.
type origin struct {
	Subject         v1alpha1.Subject `json:"subject"`
	PolicyUID       types.UID        `json:"policyUID"`
	RecordNamespace string           `json:"recordNamespace"`
	RecordName      string           `json:"recordName"`
	Stage           v1alpha1.Stage   `json:"stage"`
	Hook            string           `json:"hook"`
	Node            string           `json:"node,omitempty"`
}

func originOf(job metav1.Object) (o origin, ok bool) {
	return o, json.Unmarshal([]byte(job.GetAnnotations()[annotationOrigin]), &o) == nil && o.RecordName != ""
}

// SubjectOf returns the pod or workload that a hook's Job runs for.
func SubjectOf(job metav1.Object) (v1alpha1.Subject, bool) {
	o, ok := originOf(job)
	return o.Subject, ok
}

// buildJob returns the Job of the action's attempt in flight. It runs one pod
// once: retries are ours, so that each has a result and a fresh notice.
func buildJob(t driver.Task, a *v1alpha1.Action, now time.Time) (*batchv1.Job, error) {
	template, err := buildTemplate(t, t.NoticeFor(a))
	if err != nil {
		return nil, err
	}
	rec := t.Record
	from, err := json.Marshal(origin{rec.Spec.Subject, rec.Spec.PolicyRef.UID, rec.Namespace, rec.Name, t.Stage, t.Hook.Name, t.Node})
	if err != nil {
		return nil, fmt.Errorf("encoding the Job's origin: %w", err)
	}
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.Namespace,
			Name:      t.AttemptName(a.Attempts),
			Labels: map[string]string{
				v1alpha1.LabelSubjectUID:       string(rec.Spec.Subject.UID),
				"app.kubernetes.io/managed-by": "postlude",
			},
			Annotations: map[string]string{
				annotationOrigin:                        string(from),
				"argocd.argoproj.io/compare-options":    "IgnoreExtraneous",
				"argocd.argoproj.io/sync-options":       "Prune=false",
				"kustomize.toolkit.fluxcd.io/prune":     "disabled",
				"kustomize.toolkit.fluxcd.io/reconcile": "disabled",
			},
		},
		Spec: batchv1.JobSpec{
			BackoffLimit:          ptr.To[int32](0),
			ActiveDeadlineSeconds: ptr.To(int64((max(a.Deadline.Sub(now), 0) + backstop).Seconds())),
			Template:              template,
		},
	}
	if t.RunsElsewhere() {
		job.Spec.TTLSecondsAfterFinished = new(int32(keepFailed.Seconds()))
	}
	if rec.Namespace == job.Namespace && rec.UID != "" {
		job.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "Termination", Name: rec.Name, UID: rec.UID,
		}}
	}
	return job, nil
}

func buildTemplate(t driver.Task, n notice.Notice) (corev1.PodTemplateSpec, error) {
	template, err := t.Hook.Job.DecodePodTemplate()
	if err != nil {
		return template, err
	}
	borrowed, err := podVolumes(t)
	if err != nil {
		return template, err
	}
	template.Spec.Volumes = append(template.Spec.Volumes, borrowed...)
	template.Spec.RestartPolicy, template.Spec.TerminationGracePeriodSeconds = corev1.RestartPolicyNever, new(killAtOnce)
	metav1.SetMetaDataLabel(&template.ObjectMeta, v1alpha1.LabelSubjectUID, string(t.Record.Spec.Subject.UID))
	// A hook's pod that had a policy would owe a cleanup of its own, without end.
	for _, label := range []string{v1alpha1.LabelPolicy, v1alpha1.LabelSelectedBy, v1alpha1.LabelRequired, v1alpha1.LabelHeld} {
		delete(template.Labels, label)
	}
	if node, _ := nodeOf(t); node != "" {
		pin(&template.Spec, node)
	}
	return template, addNotice(&template, n)
}

// podVolumes returns the volumes that the hook borrows from the pod that ended.
func podVolumes(t driver.Task) ([]corev1.Volume, error) {
	var volumes []corev1.Volume
	for _, name := range t.Hook.Job.PodVolumes {
		if t.Pod == nil {
			return nil, errors.New("the pod is gone, so the volumes that podVolumes names are no longer known")
		}
		i := slices.IndexFunc(t.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the pod has no claim or host path named %q, which podVolumes names", name)
		}
		volume := *t.Pod.Spec.Volumes[i].DeepCopy()
		if volume.Ephemeral != nil {
			claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: t.Pod.Name + "-" + name}
			volume.VolumeSource = corev1.VolumeSource{PersistentVolumeClaim: claim}
		}
		if volume.PersistentVolumeClaim == nil && volume.HostPath == nil {
			return nil, fmt.Errorf("volume %q is not a claim or a host path, so it went with the pod; use deferContainers", name)
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

// nodeOf returns the node that a pinned Job must run on, which is "" if its pod never had one.
// A borrowed host path pins it too: on any other node, that path holds another pod's data.
func nodeOf(t driver.Task) (node string, pinned bool) {
	if kube.HasHostPath(t.Pod, t.Hook.Job.PodVolumes) {
		return t.Record.Spec.NodeName, true
	}
	return t.Node, t.Node != "" || driver.IsPlaced(t.Hook, v1alpha1.SameNode)
}

// pin uses affinity, since a pod with nodeName fails on a full node where this one waits.
func pin(spec *corev1.PodSpec, node string) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	spec.Affinity.NodeAffinity = &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{
				Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node},
			}}}},
		},
	}
	spec.NodeName = ""
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

// addNotice gives every container the notice as variables and as a file. The
// variables come first, so that the template's own can refer to them.
func addNotice(template *corev1.PodTemplateSpec, n notice.Notice) error {
	encoded, err := json.Marshal(n)
	if err != nil {
		return fmt.Errorf("encoding the notice: %w", err)
	}
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, AnnotationNotice, string(encoded))
	template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{
		Name: noticeVolume,
		VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{{
				Path:     noticeFile,
				FieldRef: &corev1.ObjectFieldSelector{FieldPath: fmt.Sprintf("metadata.annotations['%s']", AnnotationNotice)},
			}},
		}},
	})
	env := []corev1.EnvVar{{Name: notice.EnvFile, Value: path.Join(noticeDir, noticeFile)}}
	for _, pair := range n.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		// The kubelet expands $(NAME) in a value, and turns $$ back into $.
		env = append(env, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(value, "$", "$$")})
	}
	for _, containers := range [][]corev1.Container{template.Spec.InitContainers, template.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Env = slices.Concat(env, c.Env)
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: noticeVolume, MountPath: noticeDir, ReadOnly: true})
		}
	}
	return nil
}
