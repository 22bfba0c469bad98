package reason

import (
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

const (
	admin    = "admin"
	shared   = "system:kube-controller-manager"
	system   = "system:serviceaccount:kube-system:"
	gc       = system + "generic-garbage-collector"
	setCtl   = system + "replicaset-controller"
	stsCtl   = system + "statefulset-controller"
	dsCtl    = system + "daemon-set-controller"
	jobCtl   = system + "job-controller"
	taintCtl = system + "node-controller"
)

// change is one fact about the world. A case is a list of them.
type change func(*Evidence)

func world(changes ...change) Evidence {
	e := Evidence{
		Now:  now,
		Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}},
		Pod: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-2", UID: "uid", Labels: map[string]string{}, Annotations: map[string]string{}},
			Spec:       corev1.PodSpec{NodeName: "n1", RestartPolicy: corev1.RestartPolicyAlways, Containers: []corev1.Container{{Name: "app"}}},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: ago(time.Hour), ContainerStatuses: []corev1.ContainerStatus{
				{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *ago(time.Minute)}}},
			}},
		},
	}
	for _, apply := range changes {
		apply(&e)
	}
	return e
}

func ago(d time.Duration) *metav1.Time { return &metav1.Time{Time: now.Add(-d)} }

func ownedBy(kind string, object metav1.Object) change {
	return func(e *Evidence) {
		e.Owners = append(e.Owners, Owner{Owner: v1alpha1.Owner{Kind: kind, Name: object.GetName()}, State: Live, Object: object})
	}
}

func bare(e *Evidence) { e.CreatedBare = true }

func foreign(state State) change {
	return func(e *Evidence) {
		owner := Owner{Owner: v1alpha1.Owner{Kind: "Rollout", Name: "db"}, State: state, Foreign: true}
		if state == Live {
			owner.Object = &metav1.PartialObjectMetadata{}
		}
		e.Owners = append(e.Owners, owner)
	}
}

var (
	db = metav1.ObjectMeta{Name: "db"}
	// changedDB has had its spec changed, and no status says that this was seen.
	changedDB = metav1.ObjectMeta{Name: "db", Generation: 2}
)

func neverChanged(e *Evidence) { e.Owners[0].Object.SetGeneration(firstGeneration) }

// changeSeen has the ReplicaSet's status up to date with its spec.
func changeSeen(e *Evidence) {
	if set, ok := live[*appsv1.ReplicaSet](*e, 0); ok {
		set.Status.ObservedGeneration = set.Generation
	}
}

// activePods has the controller's pods be this many, of which the last joined an hour ago.
func activePods(n int32) change {
	return func(e *Evidence) { e.Siblings = Siblings{Active: n, LastJoined: ago(time.Hour).Time} }
}

func podJustJoined(e *Evidence) { e.Siblings.LastJoined = now }

// specWritten dates the last write to the spec of the owner at a depth.
func specWritten(depth int, age time.Duration) change {
	return func(e *Evidence) {
		e.Owners[depth].Object.SetManagedFields([]metav1.ManagedFieldsEntry{
			{Time: ago(age), FieldsV1: metav1.NewFieldsV1(`{"f:spec":{}}`)}, {Time: ago(-time.Hour), FieldsV1: metav1.NewFieldsV1(`{"f:status":{}}`)},
		})
	}
}

func generation(n int64) change { return func(e *Evidence) { e.Owners[0].Object.SetGeneration(n) } }

func replicaSet(wanted, present int32) change {
	return func(e *Evidence) {
		ownedBy("ReplicaSet", &appsv1.ReplicaSet{ObjectMeta: changedDB, Spec: appsv1.ReplicaSetSpec{Replicas: &wanted}, Status: appsv1.ReplicaSetStatus{Replicas: present}})(e)
	}
}

func replicationController(wanted, present int32) change {
	return ownedBy("ReplicationController", &corev1.ReplicationController{
		ObjectMeta: changedDB, Spec: corev1.ReplicationControllerSpec{Replicas: &wanted}, Status: corev1.ReplicationControllerStatus{Replicas: present},
	})
}

// deployment has total replicas. The pod's ReplicaSet has 3 pods, wants share, and was told of desired.
func deployment(total, share, desired int32, edits ...func(*appsv1.Deployment)) change {
	return func(e *Evidence) {
		replicaSet(share, 3)(e)
		e.Owners[0].Object.SetAnnotations(map[string]string{annotationDesiredReplicas: strconv.Itoa(int(desired))})
		d := &appsv1.Deployment{ObjectMeta: db, Spec: appsv1.DeploymentSpec{Replicas: &total}}
		for _, edit := range edits {
			edit(d)
		}
		ownedBy("Deployment", d)(e)
	}
}

func newTemplate(d *appsv1.Deployment) { d.Spec.Template.Spec.Hostname = "new" }
func paused(d *appsv1.Deployment)      { d.Spec.Paused = true }
func recreate(d *appsv1.Deployment)    { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }
func midRollout(d *appsv1.Deployment)  { d.Status.Replicas, d.Status.UpdatedReplicas = 6, 3 }

func statefulSet(start, count int32) change {
	return func(e *Evidence) {
		ownedBy("StatefulSet", &appsv1.StatefulSet{
			ObjectMeta: db,
			Spec:       appsv1.StatefulSetSpec{Replicas: &count, Ordinals: &appsv1.StatefulSetOrdinals{Start: start}},
			Status:     appsv1.StatefulSetStatus{UpdateRevision: "new"},
		})(e)
	}
}

func daemonSet(selector map[string]string) change {
	return func(e *Evidence) {
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "db", Annotations: map[string]string{appsv1.DeprecatedTemplateGeneration: "2"}}}
		set.Spec.Template.Spec.NodeSelector = selector
		ownedBy("DaemonSet", set)(e)
	}
}

func job(edits ...func(*batchv1.Job)) change {
	return func(e *Evidence) {
		j := &batchv1.Job{ObjectMeta: changedDB, Spec: batchv1.JobSpec{Completions: new(int32(1))}, Status: batchv1.JobStatus{StartTime: ago(time.Minute)}}
		for _, edit := range edits {
			edit(j)
		}
		e.Pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		ownedBy("Job", j)(e)
	}
}

func failures(counted, limit int32) func(*batchv1.Job) {
	return func(j *batchv1.Job) { j.Status.Failed, j.Spec.BackoffLimit = counted, &limit }
}

func tracked(e *Evidence) {
	e.Pod.Finalizers, e.AwaitsJobCount = []string{batchv1.JobTrackingFinalizer}, true
}

func cronJob(policy batchv1.ConcurrencyPolicy) change {
	return ownedBy("CronJob", &batchv1.CronJob{ObjectMeta: db, Spec: batchv1.CronJobSpec{ConcurrencyPolicy: policy}})
}

// owner puts the owner at a depth, if there is one, in a state.
func owner(depth int, state State, deletedBy string, finalizers ...string) change {
	return func(e *Evidence) {
		if depth >= len(e.Owners) || e.Owners[depth].Object == nil {
			return
		}
		o := &e.Owners[depth]
		o.State, o.DeletedBy = state, deletedBy
		o.Object.SetFinalizers(finalizers)
		if state == Gone || state == Unreadable {
			o.Object = nil
		}
	}
}

func deletedBy(user string) change { return func(e *Evidence) { e.Deleter = user } }

// terminating is a delete that the webhook did not see.
func terminating(e *Evidence) {
	e.Pod.DeletionTimestamp, e.Pod.DeletionGracePeriodSeconds = ago(-30*time.Second), new(int64(30))
}

func condition(reason string, age time.Duration) change {
	return func(e *Evidence) {
		e.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, LastTransitionTime: *ago(age)}}
	}
}

func evicted(e *Evidence) {
	condition(disruptedByEviction, 0)(e)
	terminating(e)
}

func exited(code int32) change {
	return func(e *Evidence) {
		e.Pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
	}
}

func phase(phase corev1.PodPhase, reason string) change {
	return func(e *Evidence) { e.Pod.Status.Phase, e.Pod.Status.Reason = phase, reason }
}

func kubeletSaid(reason, message string, age time.Duration) change {
	return func(e *Evidence) {
		e.Container = "app"
		e.Events = append(e.Events, corev1.Event{
			Reason: reason, Message: message, LastTimestamp: *ago(age), Source: corev1.EventSource{Component: "kubelet"},
			InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{app}"},
		})
	}
}

func tainted(key string, effect corev1.TaintEffect) change {
	return func(e *Evidence) {
		if e.Node != nil {
			e.Node.Spec.Taints = append(e.Node.Spec.Taints, corev1.Taint{Key: key, Effect: effect})
		}
	}
}

func cordoned(e *Evidence) {
	if e.Node != nil {
		e.Node.Spec.Unschedulable = true
	}
}

func nodeGone(e *Evidence)      { e.Node = nil }
func namespaceGone(e *Evidence) { e.NamespaceDeleted = true }

func annotated(key, value string) change { return func(e *Evidence) { e.Pod.Annotations[key] = value } }
func labelled(key, value string) change  { return func(e *Evidence) { e.Pod.Labels[key] = value } }
