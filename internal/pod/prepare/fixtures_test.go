package prepare

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func at(second int) time.Time { return now.Add(time.Duration(second) * time.Second) }

// fact is one thing that is so about the pod db-2. A case is a list of them.
type fact func(*Situation)

func given(facts ...fact) Situation {
	s := Situation{Evidence: reason.Evidence{Now: now, Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}, Pod: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "db-2", UID: "db-2", CreationTimestamp: metav1.NewTime(now),
			Labels: map[string]string{"app": "db", appsv1.ControllerRevisionHashLabelKey: "old"},
		},
		Spec: corev1.PodSpec{NodeName: "n1", RestartPolicy: corev1.RestartPolicyAlways},
		Status: corev1.PodStatus{
			Phase:             corev1.PodRunning,
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(at(-5))}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
		},
	}}}
	all(facts...)(&s)
	return s
}

func all(facts ...fact) fact {
	return func(s *Situation) {
		for _, apply := range facts {
			apply(s)
		}
	}
}

func podOf(name string, facts ...fact) *corev1.Pod {
	pod := given(facts...).Pod
	pod.Name, pod.UID = name, types.UID(name)
	return pod
}

func ownedBy(kind string, object metav1.Object) fact {
	return func(s *Situation) {
		object.SetName("db")
		if len(s.Owners) == 0 {
			s.Pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "db", UID: types.UID(kind), Controller: new(true)}}
		}
		s.Owners = append(s.Owners, reason.Owner{Owner: v1alpha1.Owner{Kind: kind, Name: "db"}, State: reason.Live, Object: object})
	}
}

// member is of a StatefulSet that wants the new revision.
func member(replicas int32) fact {
	return ownedBy("StatefulSet", &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: &replicas}, Status: appsv1.StatefulSetStatus{UpdateRevision: "new"}})
}

func upToDate(s *Situation) { s.Pod.Labels[appsv1.ControllerRevisionHashLabelKey] = "new" }

func deployment(replicas int32) fact {
	return func(s *Situation) {
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}
		ownedBy("Deployment", &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector}})(s)
	}
}

// replica is of a Deployment whose one ReplicaSet has so many pods, and wants so many.
func replica(has, wants int32) fact {
	return func(s *Situation) {
		all(ownedBy("ReplicaSet", &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: &wants}}), deployment(wants))(s)
		s.Siblings.Active = has
	}
}

// detached has left the ReplicaSet of a Deployment, which had so many pods available then.
func detached(replicas int32, available string) fact {
	return func(s *Situation) {
		s.Pod.Annotations = map[string]string{v1alpha1.AnnotationDetached: `{"uid": "db-2", "available": ` + available + "}"}
		deployment(replicas)(s)
	}
}

func recreate(s *Situation) {
	s.Deployment().Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
}

func maxSurge(value string) fact {
	return func(s *Situation) {
		s.Deployment().Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.Parse(value))}
	}
}

// daemon is of a DaemonSet on ten nodes that wants the new revision.
func daemon(maxUnavailable string) fact {
	return func(s *Situation) {
		set := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 10}}
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.Parse(maxUnavailable))}
		ownedBy("DaemonSet", set)(s)
		s.NewestRevision = "new"
	}
}

func deselected(s *Situation) {
	s.DaemonSet().Spec.Template.Spec.NodeSelector = map[string]string{"pool": "other"}
}

func unready(s *Situation) { s.Pod.Status.Conditions[0].Status = corev1.ConditionFalse }

func inPhase(phase corev1.PodPhase) fact {
	return all(unready, func(s *Situation) { s.Pod.Status.Phase = phase })
}

func crashLooping(s *Situation) {
	unready(s)
	s.Pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off"}}
}

func terminating(s *Situation) { s.Pod.DeletionTimestamp = new(metav1.NewTime(now)) }

func unreachable(s *Situation) {
	s.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
}

func cordoned(s *Situation) { s.Node.Spec.Unschedulable = true }

func autoscaled(s *Situation) {
	s.Node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
}

func when(reasons ...v1alpha1.Reason) *v1alpha1.When { return &v1alpha1.When{Reasons: reasons} }

// The hooks of the cases.
var (
	leave   = v1alpha1.PrepareHook{Name: "leave", When: when("ScaleDown"), Job: &v1alpha1.JobHook{}}
	flush   = v1alpha1.PrepareHook{Name: "flush", HTTP: &v1alpha1.HTTPHook{}}
	surge   = v1alpha1.PrepareHook{Name: "surge", AwaitReplacement: &v1alpha1.AwaitReplacement{}}
	clients = v1alpha1.PrepareHook{Name: "clients", AwaitNodePods: &v1alpha1.AwaitNodePods{}}
)

func undoable(h v1alpha1.PrepareHook) v1alpha1.PrepareHook {
	h.Undo = &v1alpha1.Undo{HTTP: &v1alpha1.HTTPHook{Path: "/undo"}}
	return h
}

func toldOf(why notice.Reason) notice.Notice {
	if why == notice.ReasonScaleDown || why == notice.ReasonScaleToZero || why == notice.ReasonNodeMismatch {
		return notice.Notice{Reason: why, Intention: notice.IntentionNoRestart}
	}
	return notice.Notice{Reason: why, Intention: notice.IntentionRestartElsewhere}
}

// preparing is the record of a pod whose turn has come, and whose named hooks are running.
func preparing(s Situation, why notice.Reason, running ...string) *v1alpha1.Termination {
	rec := &v1alpha1.Termination{
		Spec: v1alpha1.TerminationSpec{Subject: v1alpha1.Subject{UID: s.Pod.UID}, NodeName: s.Pod.Spec.NodeName},
		Status: v1alpha1.TerminationStatus{
			Phase:       v1alpha1.PhasePreparing,
			Notice:      v1alpha1.Notice{Reason: string(why), Intention: v1alpha1.Intention(toldOf(why).Intention)},
			Preparation: &v1alpha1.Preparation{Eviction: why == notice.ReasonEviction, TurnAt: record.Instant(now)},
		},
	}
	for _, owner := range s.Owners {
		rec.Status.Owners = append(rec.Status.Owners, owner.Owner)
	}
	for _, name := range running {
		rec.Status.Actions = append(rec.Status.Actions, v1alpha1.Action{Name: name, Stage: v1alpha1.StagePrepare, Result: v1alpha1.ResultRunning, Attempts: 1})
	}
	return rec
}

// picked is a peer that its owner has asked for, and whose turn came at that second.
func picked(name string, turn int, facts ...fact) Peer {
	return Peer{podOf(name, facts...), &v1alpha1.Preparation{TurnAt: record.Instant(at(turn))}}
}

func evicted(name string, facts ...fact) Peer {
	peer := picked(name, 0, facts...)
	peer.Preparation.Eviction = true
	return peer
}

func names(hooks []v1alpha1.Hook) string {
	var list []string
	for _, h := range hooks {
		list = append(list, h.Name)
	}
	return strings.Join(list, " ")
}

func results(rec *v1alpha1.Termination) string {
	var list []string
	for _, a := range rec.Status.Actions {
		list = append(list, a.Name+":"+string(a.Result))
	}
	return strings.Join(list, " ")
}

// expectCause wants a sentence with these words, or none.
func expectCause(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || (got == "") != (want == "") {
		t.Errorf("the cause is %q, want %q", got, want)
	}
}
