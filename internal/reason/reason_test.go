package reason

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
)

type scene struct {
	want  string
	facts []change
}

func given(want string, facts ...change) scene { return scene{want, facts} }

const (
	foreground = metav1.FinalizerDeleteDependents
	restarts   = "Container app failed liveness probe, will be restarted"
)

var otherNodes = map[string]string{"pool": "other"}

func scenes() map[string]scene {
	wantedAt := func(generation string) change { return annotated(v1alpha1.AnnotationOwnerGeneration, generation) }
	suspend := func(j *batchv1.Job) { j.Spec.Suspend = new(true) }
	overdue := func(j *batchv1.Job) { j.Spec.ActiveDeadlineSeconds = new(int64(30)) }
	rolledBack := func(e *Evidence) { e.Owners[0].Object.GetAnnotations()[annotationRevisionHistory] = "1" }
	exitedAgo := func(d time.Duration) change {
		return func(e *Evidence) { e.Pod.Status.ContainerStatuses[0].State.Terminated.FinishedAt = *ago(d) }
	}
	shuttingDown := func(e *Evidence) {
		e.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Message: "node is shutting down"}}
	}
	return map[string]scene{
		"a deleted namespace under a healthy owner": given("NamespaceDeletion/NoRestart", statefulSet(0, 3), namespaceGone, deletedBy(system+"namespace-controller")),

		"background cascade":                   given("OwnerDeletion/NoRestart", deployment(3, 3, 3), owner(0, Gone, gc), owner(1, Gone, admin), deletedBy(gc)),
		"foreground cascade":                   given("OwnerDeletion/NoRestart", deployment(3, 3, 3), owner(1, Deleting, admin, foreground), deletedBy(gc)),
		"a deleted Deployment still replaces":  given("OwnerDeletion/RestartElsewhere", deployment(3, 3, 3), owner(1, Deleting, admin), deletedBy(admin)),
		"an owner replaced by its namesake":    given("Update/RestartInPlace", statefulSet(0, 3), owner(0, Replaced, admin), deletedBy(gc)),
		"a smaller namesake":                   given("Update/NoRestart", statefulSet(0, 1), owner(0, Replaced, admin), deletedBy(gc)),
		"only the ReplicaSet is deleted":       given("Deletion/RestartElsewhere", deployment(3, 3, 3), owner(0, Gone, admin), deletedBy(gc)),
		"an owner that is orphaning":           given("Deletion/Unknown", statefulSet(0, 3), owner(0, Orphaning, admin), deletedBy(admin)),
		"an orphan":                            given("Deletion/Unknown", deletedBy(admin)),
		"a bare pod":                           given("Deletion/NoRestart", bare, deletedBy(admin)),
		"a bare pod whose delete was not seen": given("Unknown/NoRestart", bare, terminating),

		"a Deployment is scaled down":                 given("ScaleDown/NoRestart", deployment(2, 2, 2), deletedBy(setCtl)),
		"a Deployment is scaled to zero":              given("ScaleToZero/NoRestart", deployment(0, 0, 0), deletedBy(setCtl)),
		"a paused Deployment is scaled down":          given("ScaleDown/NoRestart", deployment(2, 2, 2, paused, newTemplate), deletedBy(setCtl)),
		"a rollout":                                   given("Update/RestartElsewhere", deployment(3, 2, 3, newTemplate), deletedBy(setCtl)),
		"Recreate, before the new ReplicaSet exists":  given("Update/RestartElsewhere", deployment(3, 0, 3, newTemplate, recreate), deletedBy(setCtl)),
		"a manual delete during a rollout":            given("Deletion/RestartElsewhere", deployment(3, 0, 3, newTemplate), deletedBy(admin)),
		"the newest ReplicaSet shrinks in a rollout":  given("ScaleDown/NoRestart", deployment(4, 2, 4, midRollout), deletedBy(setCtl)),
		"a rollback meets the rollout's deletes":      given("Unknown/Unknown", deployment(4, 2, 4, midRollout), rolledBack, deletedBy(setCtl)),
		"a rollout that was paused a moment later":    given("Unknown/Unknown", deployment(3, 2, 3, newTemplate, paused), deletedBy(setCtl)),
		"a rollout that was undone a moment later":    given("Unknown/Unknown", deployment(3, 3, 3), deletedBy(setCtl)),
		"a scale-down that was undone a moment later": given("Unknown/Unknown", deployment(3, 2, 2), deletedBy(setCtl)),
		"a Deployment's ReplicaSet is scaled by hand": given("Unknown/Unknown", deployment(3, 2, 3), deletedBy(setCtl)),
		"a Deployment's pod whose delete was missed":  given("Unknown/Unknown", deployment(2, 2, 2), terminating),
		"a bare ReplicaSet is scaled down":            given("ScaleDown/NoRestart", replicaSet(2, 3), deletedBy(setCtl)),
		"a bare ReplicaSet is scaled to zero":         given("ScaleToZero/NoRestart", replicaSet(0, 3), deletedBy(setCtl)),
		"a ReplicationController is scaled down":      given("ScaleDown/NoRestart", replicationController(2, 3), deletedBy(system+"replication-controller")),

		"a pod too many, and never scaled":       given("Unknown/Unknown", deployment(2, 2, 2), neverChanged, deletedBy(setCtl)),
		"a pod too many, long after scaling":     given("Unknown/Unknown", deployment(3, 3, 3), changeSeen, activePods(4), deletedBy(setCtl)),
		"a scale-down's delete is tried again":   given("ScaleDown/NoRestart", deployment(2, 2, 2), changeSeen, activePods(3), specWritten(0, time.Minute), deletedBy(setCtl)),
		"a pod too many that the status counts":  given("Unknown/Unknown", deployment(2, 2, 2), changeSeen, activePods(3), specWritten(0, time.Minute), podJustJoined, deletedBy(setCtl)),
		"an adopted pod that has no policy":      given("Unknown/Unknown", deployment(2, 2, 2), changeSeen, activePods(2), specWritten(0, time.Minute), deletedBy(setCtl)),
		"a changed Job has a pod too many":       given("Unknown/Unknown", job(), activePods(2), specWritten(0, time.Minute), podJustJoined, deletedBy(jobCtl)),
		"a scale-down straight after a scale-up": given("ScaleDown/NoRestart", deployment(3, 3, 3), activePods(5), deletedBy(setCtl)),
		"a Job has a pod too many":               given("Unknown/Unknown", job(), neverChanged, activePods(2), deletedBy(jobCtl)),

		"a ReplicaSet shrinks under an unknown owner":    given("Unknown/Unknown", replicaSet(2, 3), foreign(Unreadable), deletedBy(setCtl)),
		"a ReplicaSet is emptied under an unknown owner": given("Unknown/Unknown", replicaSet(0, 3), foreign(Live), deletedBy(setCtl)),
		"an unknown owner is deleted":                    given("OwnerDeletion/Unknown", foreign(Unreadable), deletedBy(gc)),
		"an operator's StatefulSet is collected":         given("OwnerDeletion/Unknown", statefulSet(0, 3), foreign(Unreadable), owner(0, Gone, gc), deletedBy(gc)),
		"an operator deletes its StatefulSet":            given("Unknown/Unknown", statefulSet(0, 3), foreign(Unreadable), owner(0, Gone, "operator"), deletedBy(gc)),
		"an operator deletes its pod":                    given("Deletion/Unknown", foreign(Unreadable), deletedBy("operator")),

		"an ordinal beyond replicas":           given("ScaleDown/NoRestart", statefulSet(0, 2), deletedBy(stsCtl)),
		"an ordinal beyond replicas, evicted":  given("ScaleDown/NoRestart", statefulSet(0, 2), evicted),
		"an ordinal within a shifted range":    given("Deletion/RestartInPlace", statefulSet(2, 1), deletedBy(admin)),
		"an ordinal below start":               given("Unknown/Unknown", statefulSet(3, 3), deletedBy(stsCtl)),
		"a StatefulSet is scaled to zero":      given("ScaleToZero/NoRestart", statefulSet(0, 0), deletedBy(stsCtl)),
		"a StatefulSet rolls":                  given("Update/RestartInPlace", statefulSet(0, 3), deletedBy(stsCtl)),
		"a StatefulSet is scaled down and up":  given("Unknown/RestartInPlace", statefulSet(0, 3), labelled(appsv1.ControllerRevisionHashLabelKey, "new"), deletedBy(stsCtl)),
		"a member is evicted":                  given("Eviction/RestartElsewhere", statefulSet(0, 3), evicted),
		"a member of a cordoned node":          given("Deletion/RestartElsewhere", statefulSet(0, 3), cordoned, deletedBy(admin)),
		"an eviction that never came is stale": given("Deletion/RestartInPlace", statefulSet(0, 3), condition(disruptedByEviction, time.Second), deletedBy(admin)),

		"scaled once in an outage":              given("ScaleDown/NoRestart", statefulSet(0, 1), generation(8), wantedAt("7"), specWritten(0, time.Second), terminating),
		"scaled twice in an outage":             given("Unknown/Unknown", statefulSet(0, 1), generation(9), wantedAt("7"), terminating),
		"scaled twice, never seen wanted":       given("Unknown/Unknown", statefulSet(0, 1), generation(3), terminating),
		"scaled twice, and evicted just now":    given("ScaleDown/NoRestart", statefulSet(0, 1), generation(9), wantedAt("7"), evicted),
		"scaled after a delete that was unseen": given("Unknown/Unknown", statefulSet(0, 1), generation(2), specWritten(0, -time.Second), terminating),
		"a Deployment emptied after one":        given("Unknown/Unknown", deployment(0, 0, 0), specWritten(1, -time.Second), terminating),
		"a selector narrowed after one":         given("Unknown/Unknown", daemonSet(otherNodes), specWritten(0, -time.Second), terminating),
		"a selector narrowed before one":        given("NodeMismatch/NoRestart", daemonSet(otherNodes), specWritten(0, 0), terminating),

		"a DaemonSet's selector narrows":      given("NodeMismatch/NoRestart", daemonSet(otherNodes), deletedBy(dsCtl)),
		"a DaemonSet rolls":                   given("Update/RestartInPlace", daemonSet(nil), labelled(labelTemplateGeneration, "1"), deletedBy(dsCtl)),
		"a DaemonSet removes a duplicate":     given("Unknown/RestartInPlace", daemonSet(nil), labelled(labelTemplateGeneration, "2"), deletedBy(dsCtl)),
		"a DaemonSet yields to a taint":       given("IntolerableTaint/Unknown", daemonSet(nil), tainted("x", corev1.TaintEffectNoExecute), deletedBy(dsCtl)),
		"a daemon on a node with NoSchedule":  given("Deletion/Unknown", daemonSet(nil), tainted("x", corev1.TaintEffectNoSchedule), deletedBy(admin)),
		"a daemon on a cordoned node returns": given("Deletion/RestartInPlace", daemonSet(nil), tainted(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule), deletedBy(admin)),

		"a taint":                      given("IntolerableTaint/RestartElsewhere", deployment(3, 3, 3), condition(disruptedByTaint, 0), deletedBy(taintCtl)),
		"a device taint":               given("IntolerableTaint/RestartElsewhere", deployment(3, 3, 3), condition(disruptedByDeviceTaint, 0), terminating),
		"any scheduler preempts":       given("Preemption/RestartElsewhere", statefulSet(0, 3), condition(corev1.PodReasonPreemptionByScheduler, 0), deletedBy("my-scheduler")),
		"a preemption that is stale":   given("Deletion/RestartInPlace", statefulSet(0, 3), condition(corev1.PodReasonPreemptionByScheduler, time.Minute), deletedBy(admin)),
		"a node is deleted":            given("NodeLost/RestartElsewhere", statefulSet(0, 3), nodeGone, phase(corev1.PodFailed, "")),
		"a node is out of service":     given("NodeLost/RestartElsewhere", statefulSet(0, 3), tainted(corev1.TaintNodeOutOfService, corev1.TaintEffectNoExecute), condition(disruptedByTaint, 0), deletedBy(taintCtl)),
		"failed while still running":   given("Unknown/NoRestart", bare, phase(corev1.PodFailed, "")),
		"the kubelet has evicted":      given("NodePressure/RestartElsewhere", statefulSet(0, 3), exited(137), phase(corev1.PodFailed, "Evicted"), deletedBy(stsCtl)),
		"the kubelet is evicting":      given("NodePressure/NoRestart", bare, kubeletSaid("Evicted", "low on memory", 0)),
		"an eviction it has forgotten": given("Unknown/Unknown", bare, kubeletSaid("Evicted", "low on memory", time.Hour)),
		"the kubelet has preempted":    given("Preemption/NoRestart", bare, exited(0), phase(corev1.PodFailed, "Preempting")),
		"the node has shut down":       given("NodeShutdown/RestartElsewhere", statefulSet(0, 3), exited(0), phase(corev1.PodFailed, "Terminated")),
		"the node is shutting down":    given("NodeShutdown/RestartElsewhere", statefulSet(0, 3), shuttingDown),
		"the pod's own deadline":       given("DeadlineExceeded/NoRestart", bare, func(e *Evidence) { e.Pod.Spec.ActiveDeadlineSeconds = new(int64(60)) }),

		"a Job is suspended":                    given("Suspension/Unknown", job(suspend), deletedBy(jobCtl)),
		"a Job's deadline, before its status":   given("DeadlineExceeded/NoRestart", job(overdue), tracked, deletedBy(jobCtl)),
		"a Job's deadline, delete not seen":     given("DeadlineExceeded/NoRestart", job(overdue), terminating),
		"a failed Job removes the rest":         given("Deletion/NoRestart", job(), tracked, deletedBy(jobCtl)),
		"a Job's parallelism is lowered":        given("ScaleDown/Unknown", job(func(j *batchv1.Job) { j.Status.Active = 2 }), specWritten(0, 0), deletedBy(jobCtl)),
		"a Job's pod succeeds":                  given("Completion/NoRestart", job(), exited(0), phase(corev1.PodSucceeded, "")),
		"it succeeds while a sidecar runs":      given("Completion/NoRestart", job(), exited(0)),
		"it exits 0 in answer to a delete":      given("Unknown/Unknown", job(), exited(0), phase(corev1.PodSucceeded, ""), terminating),
		"it fails with a retry left":            given("Failure/RestartElsewhere", job(failures(0, 1)), tracked, exited(1)),
		"it fails, is counted, a retry is left": given("Failure/RestartElsewhere", job(failures(1, 1)), exited(1), phase(corev1.PodFailed, "")),
		"it fails for the last time":            given("Failure/NoRestart", job(failures(1, 1)), tracked, exited(1)),
		"a CronJob replaces its run":            given("Update/RestartElsewhere", job(), cronJob(batchv1.ReplaceConcurrent), owner(0, Gone, system+"cronjob-controller"), deletedBy(gc)),
		"a person deletes a CronJob's Job":      given("Deletion/NoRestart", job(), cronJob(batchv1.ReplaceConcurrent), owner(0, Gone, admin), deletedBy(gc)),
		"nobody saw who deleted that Job":       given("Unknown/Unknown", job(), cronJob(batchv1.ReplaceConcurrent), owner(0, Gone, ""), deletedBy(gc)),

		"it succeeded long before a missed delete":  given("Completion/NoRestart", job(), owner(0, Gone, admin), exited(0), exitedAgo(time.Hour), phase(corev1.PodSucceeded, ""), terminating),
		"it exited just before the last delete":     given("OwnerDeletion/NoRestart", job(), owner(0, Gone, admin), exited(0), exitedAgo(time.Second), phase(corev1.PodSucceeded, ""), terminating),
		"a deleted CronJob's Job still retries":     given("OwnerDeletion/RestartElsewhere", job(), cronJob(""), owner(1, Deleting, admin), evicted),
		"an operator's Job fails for the last time": given("Failure/Unknown", job(failures(1, 1)), foreign(Unreadable), tracked, exited(1)),

		"a probe restart":                       given("ContainerRestart/RestartInPlace", bare, kubeletSaid("Killing", restarts, 0)),
		"a probe restart of an unwanted member": given("ContainerRestart/RestartInPlace", statefulSet(0, 1), kubeletSaid("Killing", restarts, 0)),
		"the event of an earlier restart":       given("Unknown/Unknown", bare, kubeletSaid("Killing", restarts, 2*time.Minute)),
		"a hook in an unwanted member, no word": given("Unknown/Unknown", statefulSet(0, 1)),

		"the annotation overrides a deletion":  given("Deletion/NoRestart", statefulSet(0, 3), annotated(v1alpha1.AnnotationIntention, "NoRestart"), deletedBy(admin)),
		"the annotation does not in a rollout": given("Update/RestartInPlace", statefulSet(0, 3), annotated(v1alpha1.AnnotationIntention, "NoRestart"), deletedBy(stsCtl)),
		"a misspelt annotation is ignored":     given("Deletion/RestartInPlace", statefulSet(0, 3), annotated(v1alpha1.AnnotationIntention, "never"), deletedBy(admin)),
	}
}

func summary(v Verdict) string { return string(v.Reason) + "/" + string(v.Intention) }

func TestDecide(t *testing.T) {
	for name, s := range scenes() {
		t.Run(name, func(t *testing.T) {
			if got := Decide(world(s.facts...)); summary(got) != s.want || got.Evidence == "" {
				t.Errorf("got %s (%q), want %s", summary(got), got.Evidence, s.want)
			}
		})
	}
}

// Without --use-service-account-credentials every controller has the same name.
func TestDecideUnderOneSharedIdentity(t *testing.T) {
	weaker := map[string]string{
		// Only the garbage collector's name shows that an owner we cannot read is gone.
		"an unknown owner is deleted":            "Unknown/Unknown",
		"an operator's StatefulSet is collected": "Unknown/Unknown",
	}
	for name, s := range scenes() {
		e := world(s.facts...)
		if !strings.HasPrefix(e.Deleter, system) {
			continue
		}
		e.Deleter = shared
		for i := range e.Owners {
			if strings.HasPrefix(e.Owners[i].DeletedBy, system) {
				e.Owners[i].DeletedBy = shared
			}
		}
		if want, ok := weaker[name]; ok {
			s.want = want
		}
		if got := Decide(e); summary(got) != s.want {
			t.Errorf("%s: got %s (%q), want %s", name, summary(got), got.Evidence, s.want)
		}
	}
}

func TestDecideGivesActorMessageAndEvidence(t *testing.T) {
	withOwnerMessage := func(e *Evidence) { e.Owners[0].Message = "from the owner" }
	onPod := annotated(v1alpha1.AnnotationMessage, "from the pod")

	got := Decide(world(statefulSet(0, 2), onPod, withOwnerMessage, deletedBy(stsCtl)))
	if got.Actor != stsCtl || got.Message != "from the pod" || got.Evidence != "StatefulSet db has 2 replicas and this pod is ordinal 2" {
		t.Errorf("a scale-down gave %+v", got)
	}
	if got := Decide(world(statefulSet(0, 3), onPod, withOwnerMessage, owner(0, Gone, admin), deletedBy(gc))); got.Message != "from the owner" {
		t.Errorf("a deleted owner gave the message %q", got.Message)
	}
	if got := Decide(world(statefulSet(0, 3), exited(137), phase(corev1.PodFailed, "Evicted"), deletedBy(stsCtl))); got.Actor != "" {
		t.Errorf("whoever clears an evicted pod away became its actor: %q", got.Actor)
	}
	ownGrace := func(e *Evidence) {
		e.Pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{TerminationGracePeriodSeconds: new(int64(3))}
	}
	if got := Decide(world(bare, ownGrace, kubeletSaid("Killing", restarts, 0))); got.ProbeGrace != 3*time.Second || got.PodEnds {
		t.Errorf("a probe restart gave %+v", got)
	}
}

func TestWantedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		sent string
		now  scene
	}{
		"an owner that stays gone":             {"OwnerDeletion/NoRestart", given("", statefulSet(0, 3), owner(0, Gone, admin))},
		"one that waits for a finalizer":       {"OwnerDeletion/RestartElsewhere", given("", deployment(3, 3, 3), owner(1, Deleting, admin))},
		"a StatefulSet is replaced":            {"OwnerDeletion/NoRestart", given("Update/RestartInPlace", statefulSet(0, 3), owner(0, Replaced, admin))},
		"by a smaller one":                     {"OwnerDeletion/NoRestart", given("Update/NoRestart", statefulSet(0, 1), owner(0, Replaced, admin))},
		"which then grows":                     {"Update/NoRestart", given("Update/RestartInPlace", statefulSet(0, 3), owner(0, Replaced, admin))},
		"or does not":                          {"Update/NoRestart", given("", statefulSet(0, 1), owner(0, Replaced, admin))},
		"a DaemonSet is reinstalled":           {"OwnerDeletion/NoRestart", given("Update/RestartInPlace", daemonSet(nil), owner(0, Replaced, admin))},
		"a Deployment is reinstalled":          {"OwnerDeletion/NoRestart", given("Update/RestartElsewhere", deployment(3, 3, 3), owner(0, Gone, gc), owner(1, Replaced, admin))},
		"a Job is replaced":                    {"OwnerDeletion/NoRestart", given("Update/RestartElsewhere", job(), owner(0, Replaced, admin))},
		"an operator's StatefulSet comes back": {"OwnerDeletion/Unknown", given("Update/RestartInPlace", statefulSet(0, 3), foreign(Unreadable), owner(0, Replaced, gc))},
		"a node matches again":                 {"NodeMismatch/NoRestart", given("Update/RestartInPlace", daemonSet(nil))},
		"a node still does not":                {"NodeMismatch/NoRestart", given("", daemonSet(otherNodes))},
		"a node that is gone does not":         {"NodeMismatch/NoRestart", given("", daemonSet(nil), nodeGone)},
		"a scale-down is undone":               {"ScaleDown/NoRestart", given("Update/RestartInPlace", statefulSet(0, 3))},
		"by a set that adopts the orphans":     {"ScaleDown/NoRestart", given("Update/RestartInPlace", statefulSet(0, 3), owner(0, Orphaning, admin))},
		"only for lower ordinals":              {"ScaleDown/NoRestart", given("", statefulSet(0, 2))},
		"a scale to zero is undone in part":    {"ScaleToZero/NoRestart", given("Update/NoRestart", statefulSet(0, 1))},
		"a Deployment's is undone":             {"ScaleToZero/NoRestart", given("Update/RestartElsewhere", deployment(1, 0, 0))},
		"or is not":                            {"ScaleToZero/NoRestart", given("", deployment(0, 0, 0))},
	} {
		reason, intention, _ := strings.Cut(c.sent, "/")
		sent, e, got := notice.Notice{Reason: notice.Reason(reason), Intention: notice.Intention(intention)}, world(c.now.facts...), ""
		if again := WantedAgain(e, sent); again != nil {
			got = summary(*again)
		}
		if got != c.now.want || !Revocable(sent, []v1alpha1.Owner{e.Owners[0].Owner}) {
			t.Errorf("%s: got %q, want %q", name, got, c.now.want)
		}
	}
	if Revocable(notice.Notice{Reason: notice.ReasonScaleDown}, []v1alpha1.Owner{{Kind: "ReplicaSet"}}) {
		t.Error("an autoscaler that goes back up would cancel the cleanup of a pod that is gone for good")
	}
}
