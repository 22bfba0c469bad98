package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	jobdriver "postlude.dev/postlude/internal/hook/job"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/timing"
	"postlude.dev/postlude/notice"
)

func jobHook(fields string) string {
	return fmt.Sprintf("[{name: h, job: {%s}, %s}]", anyTemplate, fields)
}

func TestEachJobStartsOnceWhicheverWriteIsLost(t *testing.T) {
	for failWrite := 1; ; failWrite++ {
		w := newWorld(t, fmt.Sprintf("[{name: first, job: {%s}}, {name: second, job: {%[1]s}}]", anyTemplate))
		w.failWrite = failWrite
		for passes := 0; ; passes++ {
			progress, err := w.tryReconcile(w.stored())
			if err == nil && progress.Done {
				break
			}
			if passes > 10 || (err != nil && !errors.Is(err, errCrash)) {
				t.Fatalf("with write %d lost: %+v, %v", failWrite, progress, err)
			}
			w.restart()
			w.pass(time.Hour)
			w.exit(0)
		}
		w.expect(v1alpha1.ResultSucceeded, 1, "")
		if len(w.created) != 2 || !strings.HasPrefix(w.created[0], "first-") || !strings.HasPrefix(w.created[1], "second-") || len(w.jobs()) > 0 {
			t.Errorf("with write %d lost, %v were created and %d are left", failWrite, w.created, len(w.jobs()))
		}
		if failWrite > w.writes {
			return
		}
	}
}

func TestAStaleRecordStartsNothing(t *testing.T) {
	w := newWorld(t, jobHook(""))
	w.reconcile()
	stale := w.stored()
	w.exit(0)
	w.reconcile()
	if _, err := w.tryReconcile(stale); !kube.IsStale(err) || len(w.created) != 1 {
		t.Errorf("got %v and the Jobs %v", err, w.created)
	}
}

func TestRetriesBackOffAndThenHoldUntilAskedAgain(t *testing.T) {
	w := newWorld(t, jobHook("retries: 2, onFailure: Hold"))
	w.run.Retry = "left from earlier"
	for _, want := range []time.Duration{2 * time.Second, 4 * time.Second} {
		w.reconcile()
		w.exit(3)
		if got := w.reconcile().RecheckIn.Round(time.Second); got != want {
			t.Fatalf("the backoff is %s, want %s", got, want)
		}
		w.pass(want)
	}
	w.reconcile()
	w.exit(3)
	w.reconcile()
	w.pass(time.Hour)
	progress := w.reconcile()
	if a := w.expect(v1alpha1.ResultFailed, 3, "exited with code 3"); !progress.Held || *a.ExitCode != 3 || a.Output != "its log\n" {
		t.Errorf("got %+v and %+v", progress, a)
	}

	w.run.Retry = "again"
	w.reconcile()
	w.exit(0)
	if !w.reconcile().Done {
		t.Error("the retry did not end the hold")
	}
	w.expect(v1alpha1.ResultSucceeded, 4, "")
}

func TestDowntimeDuringABackoffIsGivenBack(t *testing.T) {
	w := newWorld(t, jobHook("timeout: 1m"))
	w.reconcile()
	w.exit(1)
	w.reconcile()
	w.pass(time.Hour)
	w.reconcile()
	if left := w.expect(v1alpha1.ResultRunning, 2, "").Deadline.Sub(w.clock.Now()); left.Round(time.Second) != 58*time.Second {
		t.Errorf("%s are left", left)
	}
}

func TestAJobThatDoesNotStartSaysWhy(t *testing.T) {
	waiting := func(reason, message string) func(*world) {
		return func(w *world) {
			w.addPod(&w.jobs()[0], corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}})
		}
	}
	warned := func(message string) func(*world) {
		return func(w *world) {
			w.must(w.client.Create(w.t.Context(), &corev1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "e"}, Type: corev1.EventTypeWarning,
				InvolvedObject: corev1.ObjectReference{UID: w.jobs()[0].UID}, Message: message,
			}))
		}
	}
	for name, c := range map[string]struct {
		happen  func(*world)
		want    v1alpha1.Result
		message string
	}{
		"a missing image lets go at the timeout": {waiting("ImagePullBackOff", `pulling image "i"`), v1alpha1.ResultTimedOut, "ImagePullBackOff"},
		"a full quota lets go at the timeout":    {warned("exceeded quota: q"), v1alpha1.ResultTimedOut, "exceeded quota"},
		"a missing Secret fails the attempt":     {waiting("CreateContainerConfigError", `secret "s" not found`), v1alpha1.ResultFailed, `secret "s"`},
		"a missing ServiceAccount does too":      {warned(`serviceaccount "a" not found`), v1alpha1.ResultFailed, `serviceaccount "a"`},
		"a Job that someone deletes does too":    {func(w *world) { w.must(w.client.Delete(w.t.Context(), &w.jobs()[0])) }, v1alpha1.ResultFailed, "was deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, jobHook("retries: 0, timeout: 1m"))
			w.reconcile()
			c.happen(w)
			w.pass(5 * time.Second)
			w.reconcile()
			w.pass(time.Minute)
			w.reconcile()
			w.collect(true)
			if !w.reconcile().Done || len(w.jobs()) > 0 {
				t.Error("the hook has not ended, or its Job is left")
			}
			w.expect(c.want, 1, c.message)
		})
	}
}

func TestAJobThatCannotBeCreatedEndsInTime(t *testing.T) {
	for want, refusal := range map[v1alpha1.Result]error{
		v1alpha1.ResultFailed:   apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no way")),
		v1alpha1.ResultTimedOut: apierrors.NewInternalError(errors.New("no way")),
	} {
		w := newWorld(t, jobHook("retries: 0, timeout: 1m"))
		w.refuseJob = refusal
		for range 4 {
			w.reconcile()
			w.pass(25 * time.Second)
		}
		w.expect(want, 1, "no way")
	}
}

func podWithVolumes(node string) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{
		{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv"}}},
		{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}},
	}}}
}

func TestAHookThatCannotRunEndsAtOnce(t *testing.T) {
	const skipped, missed = v1alpha1.ResultSkipped, v1alpha1.ResultMissed
	leaving := metav1.ObjectMeta{Name: "data", Namespace: testNamespace, DeletionTimestamp: new(metav1.Now()), Finalizers: []string{"a/b"}}
	for why, c := range map[string]struct {
		hook, job, node, namespace string
		want                       v1alpha1.Result
		holds                      bool
	}{
		"not in when.reasons":           {hook: "when: {reasons: [ScaleDown]}", want: skipped},
		"never given a node":            {job: "placement: SameNode", want: skipped},
		"namespace gone is terminating": {namespace: "gone", want: missed},
		"node gone was deleted":         {job: "placement: SameNode", node: "gone", want: missed},
		"node lost was deleted":         {job: "podVolumes: [host]", node: "lost", want: missed},
		"node off is out of service":    {job: "placement: SameNode", node: "off", want: missed},
		"claim data is being deleted":   {job: "podVolumes: [data]", want: missed},
		"use deferContainers":           {job: "podVolumes: [scratch]", want: missed, holds: true},
	} {
		t.Run(why, func(t *testing.T) {
			objects := []client.Object{node("off", corev1.Taint{Key: corev1.TaintNodeOutOfService}), &corev1.PersistentVolumeClaim{ObjectMeta: leaving}}
			w := newWorld(t, fmt.Sprintf("[{name: h, onFailure: Hold, job: {%s, %s}, %s}]", anyTemplate, c.job, c.hook), objects...)
			if w.run.Pod = podWithVolumes(c.node); c.namespace != "" {
				w.run.Namespace = c.namespace
			}
			if progress := w.reconcile(); progress.Done == c.holds || progress.Held != c.holds || len(w.created) > 0 {
				t.Errorf("got %+v and the Jobs %v", progress, w.created)
			}
			w.expect(c.want, 0, why)
		})
	}
}

func TestAGuardedHookIsKeptFromASharedClaim(t *testing.T) {
	const guard = "when: {reasons: [ScaleDown, Deletion, Update]}"
	running := func(*corev1.Pod) {}
	for name, c := range map[string]struct {
		reason             notice.Reason
		when, claim, mount string
		other              func(*corev1.Pod)
		why                string
	}{
		"another pod has it":      {reason: "Deletion", when: guard, claim: "all", other: running, why: "shared with pod other"},
		"even a member's own":     {reason: "ScaleDown", when: guard, claim: "data-db", other: running, why: "shared with pod other"},
		"replicas are restarting": {reason: "ScaleDown", when: guard, claim: "all", why: "shared with the replicas that remain"},
		"a member's own":          {reason: "ScaleDown", when: guard, claim: "data-db"},
		"nobody else has it":      {reason: "Deletion", when: guard, claim: "all"},
		"the other has finished":  {reason: "Deletion", when: guard, claim: "all", other: func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }},
		"the other is a hook's":   {reason: "Deletion", when: guard, claim: "all", other: func(p *corev1.Pod) { p.Labels = map[string]string{v1alpha1.LabelSubjectUID: "u"} }},
		"it is only read":         {reason: "ScaleDown", when: guard, claim: "all", other: running, mount: "readOnly: true"},
		"it is not guarded":       {reason: "ScaleDown", claim: "all", other: running},
		"a successor is expected": {reason: "Update", when: guard, claim: "all", other: running},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podWithVolumes("")
			pod.Namespace, pod.Name, pod.UID, pod.Spec.Volumes[2].PersistentVolumeClaim.ClaimName = testNamespace, "db", "db", c.claim
			objects := []client.Object{pod, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: c.claim}}}
			if other := pod.DeepCopy(); c.other != nil {
				other.Name, other.UID = "other", "other"
				c.other(other)
				objects = append(objects, other)
			}
			w := newWorld(t, fmt.Sprintf("[{name: h, onFailure: Hold, job: {podVolumes: [data], podTemplate: {spec: {containers: "+
				"[{name: c, image: i, volumeMounts: [{name: data, mountPath: /d, %s}]}]}}}, %s}]", c.mount, c.when), objects...)
			if w.run.Pod, w.run.Stage, w.run.Notice.Reason = pod, v1alpha1.StageCleanup, c.reason; c.reason == notice.ReasonUpdate {
				w.run.Notice.Intention = notice.IntentionRestartInPlace
			}
			if progress := w.reconcile(); progress.Held != (c.why != "") || progress.Held != (len(w.created) == 0) {
				t.Fatalf("got %+v and the Jobs %v", progress, w.created)
			}
			if c.why != "" {
				w.expect(v1alpha1.ResultMissed, 0, c.why)
			}
		})
	}
}

// hostWipe is a world with a guarded hook that writes to the host path of the pod "db", which has been scaled away.
func hostWipe(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, "[{name: h, when: {reasons: [ScaleDown]}, job: {placement: SameNode, podVolumes: [host], podTemplate: {spec: {containers: "+
		"[{name: c, image: i, volumeMounts: [{name: host, mountPath: /d}]}]}}}}]", node("a"))
	w.run.Pod, w.run.Stage, w.run.Notice.Reason = hostWriter("db"), v1alpha1.StageCleanup, notice.ReasonScaleDown
	return w
}

func hostWriter(name string) *corev1.Pod {
	pod := podWithVolumes("a")
	pod.Namespace, pod.Name, pod.UID = testNamespace, name, types.UID(name)
	pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "host"}}}}
	return pod
}

func TestAGuardedHookIsKeptFromASharedHostPath(t *testing.T) {
	for name, c := range map[string]struct {
		other  func(*corev1.PodSpec)
		shared bool
	}{
		"another pod writes to it":  {func(*corev1.PodSpec) {}, true},
		"under another spelling":    {func(s *corev1.PodSpec) { s.Volumes[1].HostPath.Path = "/srv/" }, true},
		"in a directory of its own": {func(s *corev1.PodSpec) { s.Containers[0].VolumeMounts[0].SubPathExpr = "$(POD)" }, true},
		"in a directory beneath it": {func(s *corev1.PodSpec) { s.Volumes[1].HostPath.Path = "/srv/x" }, true},
		"through a subPath": {func(s *corev1.PodSpec) {
			s.Volumes[1].HostPath.Path, s.Containers[0].VolumeMounts[0].SubPath = "/", "srv"
		}, true},
		"a subPath leads elsewhere": {func(s *corev1.PodSpec) {
			s.Volumes[1].HostPath.Path, s.Containers[0].VolumeMounts[0].SubPath = "/", "opt"
		}, false},
		"its name only begins alike":   {func(s *corev1.PodSpec) { s.Volumes[1].HostPath.Path = "/srv2" }, false},
		"on another node":              {func(s *corev1.PodSpec) { s.NodeName = "b" }, false},
		"it only reads":                {func(s *corev1.PodSpec) { s.Containers[0].VolumeMounts[0].ReadOnly = true }, false},
		"it has the whole of the host": {func(s *corev1.PodSpec) { s.Volumes[1].HostPath.Path = "/" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w, other := hostWipe(t), hostWriter("other")
			c.other(&other.Spec)
			w.must(w.client.Create(t.Context(), other))
			if w.reconcile(); c.shared != (len(w.created) == 0) {
				t.Fatalf("got the Jobs %v", w.created)
			}
			if c.shared {
				w.expect(v1alpha1.ResultMissed, 0, "host path /srv is shared with pod other")
			}
		})
	}
}

func TestAPodThatIsStoppingSharesAVolumeUnlessItGoesForGood(t *testing.T) {
	for _, forGood := range []bool{false, true} {
		w, other := hostWipe(t), hostWriter("other")
		other.Finalizers = []string{"test/kubelet"}
		w.must(w.client.Create(t.Context(), other))
		w.must(w.client.Delete(t.Context(), other))
		w.run.GoesForGood = func(context.Context, *corev1.Pod) (bool, error) { return forGood, nil }
		if w.reconcile(); forGood != (len(w.created) == 1) {
			t.Errorf("with the other pod going for good %t, the Jobs are %v", forGood, w.created)
		}
	}
}

func TestAJobThatWaitsToStartIsKeptFromAVolumeThatIsSharedByThen(t *testing.T) {
	for _, volume := range []string{"host", "data"} {
		t.Run(volume, func(t *testing.T) {
			w := hostWipe(t)
			w.must(w.client.Create(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "data"}}))
			w.run.Hooks[0].Job.PodVolumes, w.run.Hooks[0].When.Reasons[0], w.run.Notice.Reason = []string{volume}, "Deletion", notice.ReasonDeletion
			template := &w.run.Hooks[0].Job.PodTemplate
			template.Raw = bytes.ReplaceAll(template.Raw, []byte("host"), []byte(volume))
			w.reconcile()
			w.reconcile()
			w.expect(v1alpha1.ResultRunning, 1, "")
			w.must(w.client.Create(t.Context(), hostWriter("other")))
			w.reconcile()
			if w.expect(v1alpha1.ResultMissed, 1, "shared with pod other"); w.jobs()[0].DeletionTimestamp == nil {
				t.Error("the Job was left to start")
			}
		})
	}
}

func TestAJobThatBorrowsAHostPathRunsOnThePodsNode(t *testing.T) {
	for volume, pinned := range map[string]bool{"host": true, "data": false} {
		t.Run(volume, func(t *testing.T) {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "data"}}
			w := newWorld(t, fmt.Sprintf("[{name: h, job: {placement: AnyNode, podVolumes: [%s], %s}}]", volume, anyTemplate), node("a"), claim)
			w.run.Pod = podWithVolumes("a")
			w.reconcile()
			affinity := w.jobs()[0].Spec.Template.Spec.Affinity
			if got := strings.Contains(affinity.String(), "Values:[a]"); got != pinned {
				t.Errorf("its affinity is %v", affinity)
			}
		})
	}
}

func TestAnAttemptThatACrashCutOffIsKeptFromAVolumeThatIsSharedByThen(t *testing.T) {
	w := hostWipe(t)
	w.refuseJob = errCrash
	w.reconcile()
	w.refuseJob = nil
	w.restart()
	w.must(w.client.Create(t.Context(), hostWriter("other")))
	if w.reconcile(); len(w.created) > 0 {
		t.Fatalf("got the Jobs %v", w.created)
	}
	w.expect(v1alpha1.ResultMissed, 1, "shared with pod other")
}

func TestAHookLeavesTheVolumesToASuccessorThatDidNotWait(t *testing.T) {
	w := newWorld(t, "[{name: h, onFailure: Hold, job: {podVolumes: [host], "+anyTemplate+"}}]", node("a"))
	w.run.Pod = podWithVolumes("a")
	rec := w.stored()
	rec.Status.NoFinalizer = true
	w.must(w.client.Create(t.Context(), rec))
	w.reconcile()
	w.must(w.client.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "db"}}))
	w.reconcile()
	w.collect(true)
	if w.expect(v1alpha1.ResultMissed, 1, "successor"); !w.reconcile().Done || len(w.jobs()) > 0 {
		t.Error("the hook runs on, or holds a pod that has no finalizer")
	}
}

func TestTheJobCarriesTheNoticeAsText(t *testing.T) {
	w := newWorld(t, `[{name: `+strings.Repeat("h", 63)+`, job: {placement: SameNode, podVolumes: [host], podTemplate: {
  metadata: {labels: {postlude.dev/policy: p}}, spec: {containers: [{name: c, env: [{name: OWN, value: $(KUBE_DELETE_NAME)}]}]}}}}]`, node("n"))
	w.run.Pod, w.run.Notice.Message = podWithVolumes("n"), "$(PASSWORD) costs $5"
	w.reconcile()
	job := w.jobs()[0]
	pod, env := job.Spec.Template, job.Spec.Template.Spec.Containers[0].Env
	if !slices.Contains(env, corev1.EnvVar{Name: notice.EnvMessage, Value: "$$(PASSWORD) costs $$5"}) || env[len(env)-1].Name != "OWN" {
		t.Errorf("the environment is %v", env)
	}
	if !strings.Contains(pod.Annotations[jobdriver.AnnotationNotice], `"$(PASSWORD) costs $5"`) || pod.Labels[v1alpha1.LabelPolicy] != "" {
		t.Errorf("the pod has %v and %v", pod.Labels, pod.Annotations)
	}
	pinned := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0]
	if pinned.Values[0] != "n" || pod.Spec.Tolerations[0].Operator != corev1.TolerationOpExists || pod.Spec.Volumes[0].HostPath == nil {
		t.Errorf("the pod's spec is %+v", pod.Spec)
	}
	if subject, _ := jobdriver.SubjectOf(&job); subject.Name != "db" || len(job.Name) > 57 {
		t.Errorf("Job %s is for %+v", job.Name, subject)
	}
}

func TestTheJobOfAVanishedRecordIsRemoved(t *testing.T) {
	w := newWorld(t, jobHook(""))
	w.reconcile()
	if w.must(w.runner.removeOrphans(t.Context())); len(w.jobs()) != 1 {
		t.Fatal("a running Job was removed")
	}
	w.must(w.client.Delete(t.Context(), w.stored()))
	w.pass(timing.HookLease + time.Second)
	w.must(w.runner.removeOrphans(t.Context()))
	if w.collect(true); len(w.jobs()) > 0 || w.runner.jobs.SlotsInUse() > 0 || w.runner.attempts.Len() > 0 {
		t.Error("the Job, its slot or its attempt is left")
	}
}
