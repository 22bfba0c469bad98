package podwebhook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
)

func raw[T any](t *testing.T, object T) runtime.RawExtension {
	t.Helper()
	data, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	return runtime.RawExtension{Raw: data}
}

// stamping is a cluster with one running pod.
type stamping struct {
	Stamper
	t   *testing.T
	pod *corev1.Pod
}

func newStamping(t *testing.T, steps ...plan.Step) stamping {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "uid"}, Spec: corev1.PodSpec{NodeName: "n1"}}
	if len(steps) > 0 {
		encoded, err := plan.Plan{Version: plan.Version, Container: "app", Steps: steps}.Encode()
		if err != nil {
			t.Fatal(err)
		}
		pod.Spec.Containers = []corev1.Container{{Name: "app", Env: []corev1.EnvVar{{Name: plan.EnvPlan, Value: encoded}}}}
	}
	cluster := fake.NewClientBuilder().WithObjects(pod, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}).Build()
	// The cache of stamps stays empty, as if another replica had just written each.
	return stamping{t: t, pod: pod, Stamper: Stamper{
		Clock: clock.RealClock{}, Writer: cluster, Pods: tracker.New("system", clock.RealClock{}),
		Upgrading: func() bool { return false },
		Records:   store.New(cluster, cluster, "system", store.Publisher{}, clock.RealClock{}),
		Stamps:    stampstore.Store{Writer: cluster, Cached: fake.NewFakeClient(), Live: cluster, SystemNamespace: "system"},
		Evidence:  evidence.Gatherer{Clock: clock.RealClock{}, Live: cluster, Cached: cluster},
	}}
}

// attempt is one call of the webhook, and what it must leave.
type attempt struct {
	what, user string
	options    metav1.DeleteOptions
	dryRun     bool
	patches    bool
	// stored is the actor of the stamp beside the pod, if it has one.
	stored string
}

func (s stamping) expect(attempts ...attempt) {
	s.t.Helper()
	for _, a := range attempts {
		before := s.pod.ResourceVersion
		response := s.Handle(s.t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
			OldObject: raw(s.t, s.pod), Options: raw(s.t, a.options), DryRun: &a.dryRun, UserInfo: authenticationv1.UserInfo{Username: a.user},
		}})
		var beside corev1.ConfigMap
		err := client.IgnoreNotFound(s.Stamps.Live.Get(s.t.Context(), client.ObjectKey{Namespace: "system", Name: stampstore.Name(s.pod.UID)}, &beside))
		if err = errors.Join(err, s.Evidence.Live.Get(s.t.Context(), client.ObjectKeyFromObject(s.pod), s.pod)); err != nil {
			s.t.Fatal(err)
		}
		patched, stored := s.pod.ResourceVersion != before, cmp.Or(reason.ReadStamp(beside.Data["stamp"], s.pod.UID), &plan.Stamp{}).Actor
		if !response.Allowed || patched != a.patches || stored != a.stored {
			s.t.Errorf("%s: allowed %t, patched %t, and the stamp of %q is stored", a.what, response.Allowed, patched, stored)
		}
	}
}

var conditionalDelete = metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: new("1")}}

func TestStamperLeavesThePodAloneUntilTwoDeletesDiffer(t *testing.T) {
	for name, steps := range map[string][]plan.Step{"no agent": nil, "an agent that only waits": {{Name: "quiet", AwaitQuiet: &plan.AwaitQuiet{}}}} {
		t.Run(name, func(t *testing.T) {
			newStamping(t, steps...).expect(
				attempt{what: "a dry run", user: "admin", dryRun: true},
				attempt{what: "a first delete, which a patch would fail", user: "admin", options: conditionalDelete, stored: "admin"},
				attempt{what: "the same again", user: "admin", stored: "admin"},
				attempt{what: "another user", user: "tenant", patches: true, stored: "admin"},
				attempt{what: "its second call", user: "tenant", stored: "admin"},
				attempt{what: "the first user once more", user: "admin", patches: true, stored: "admin"},
			)
		})
	}
}

func TestStamperPatchesThePodWhileAnOlderReleaseMayLead(t *testing.T) {
	s := newStamping(t)
	s.Upgrading = func() bool { return true }
	s.expect(attempt{what: "a first delete", user: "admin", patches: true})
}

func TestStamperPatchesThePodIfTheStampCannotBeStored(t *testing.T) {
	s := newStamping(t)
	s.Stamps.Writer = interceptor.NewClient(fake.NewFakeClient(), interceptor.Funcs{
		Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
			return errors.New("exceeded quota")
		},
	})
	s.expect(attempt{what: "a first delete", user: "admin", patches: true})
}

func TestStamperWritesOnceForEachAnswerAndAdmitsAll(t *testing.T) {
	s := newStamping(t, plan.Step{Name: "leave", Exec: &plan.Exec{}})
	s.expect(
		attempt{what: "a dry run", user: "admin", dryRun: true},
		attempt{what: "a delete that our patch would fail", user: "admin", options: conditionalDelete},
		attempt{what: "a first delete", user: "admin", patches: true},
		attempt{what: "its second call", user: "admin"},
		attempt{what: "the collector, which tries again", user: "system:serviceaccount:kube-system:generic-garbage-collector", options: conditionalDelete, patches: true},
		attempt{what: "another user, after a denial", user: "tenant", patches: true},
		attempt{what: "another grace period", user: "tenant", options: metav1.DeleteOptions{GracePeriodSeconds: new(int64(7))}, patches: true},
	)
	pod := s.pod
	if stamp := reason.StampOn(pod); stamp == nil || stamp.Actor != "tenant" || stamp.Grace != 7*time.Second {
		t.Errorf("the stamp is %+v", stamp)
	}
	forged := pod.DeepCopy()
	forged.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "gone", UID: "x", Controller: new(true)}}
	s.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{OldObject: raw(t, forged), UserInfo: authenticationv1.UserInfo{Username: "stranger"}}})
	if err := s.Evidence.Live.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil || reason.StampOn(pod).Reason == "OwnerDeletion" {
		t.Errorf("an owner that only the request names gave the stamp %+v: %v", reason.StampOn(pod), err)
	}
	if !s.Handle(t.Context(), admission.Request{}).Allowed {
		t.Error("a request that cannot be read was denied")
	}
}

func TestStamperIgnoresARequestWithoutAUID(t *testing.T) {
	named := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}
	if wantsStamp(named) {
		t.Error("a pod would be patched by its name alone")
	}
}
