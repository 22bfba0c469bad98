package podwebhook

import (
	"encoding/json"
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
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
)

func raw[T any](t *testing.T, object T) runtime.RawExtension {
	t.Helper()
	data, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	return runtime.RawExtension{Raw: data}
}

func TestStamperWritesOnceForEachAnswerAndAdmitsAll(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "uid"}, Spec: corev1.PodSpec{NodeName: "n1"}}
	cluster := fake.NewClientBuilder().WithObjects(pod, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}).Build()
	stamper := Stamper{Clock: clock.RealClock{}, Writer: cluster, Evidence: evidence.Gatherer{Clock: clock.RealClock{}, Live: cluster, Cached: cluster}, Pods: tracker.New("postlude-system", clock.RealClock{})}
	conditional := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: new("1")}}
	for _, step := range []struct {
		what, user string
		options    metav1.DeleteOptions
		dryRun     bool
		writes     bool
	}{
		{what: "a dry run", user: "admin", dryRun: true},
		{what: "a delete that our patch would fail", user: "admin", options: conditional},
		{what: "a first delete", user: "admin", writes: true},
		{what: "its second call", user: "admin"},
		{what: "the collector, which tries again", user: "system:serviceaccount:kube-system:generic-garbage-collector", options: conditional, writes: true},
		{what: "another user, after a denial", user: "tenant", writes: true},
		{what: "another grace period", user: "tenant", options: metav1.DeleteOptions{GracePeriodSeconds: new(int64(7))}, writes: true},
	} {
		before := pod.ResourceVersion
		response := stamper.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
			OldObject: raw(t, pod), Options: raw(t, step.options), DryRun: &step.dryRun, UserInfo: authenticationv1.UserInfo{Username: step.user},
		}})
		if err := cluster.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil {
			t.Fatal(err)
		}
		if wrote := pod.ResourceVersion != before; !response.Allowed || wrote != step.writes {
			t.Errorf("%s: allowed %t, wrote %t", step.what, response.Allowed, wrote)
		}
	}
	if stamp := reason.StampOn(pod); stamp == nil || stamp.Actor != "tenant" || stamp.Grace != 7*time.Second {
		t.Errorf("the stamp is %+v", stamp)
	}
	forged := pod.DeepCopy()
	forged.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "gone", UID: "x", Controller: new(true)}}
	stamper.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{OldObject: raw(t, forged), UserInfo: authenticationv1.UserInfo{Username: "stranger"}}})
	if err := cluster.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil || reason.StampOn(pod).Reason == "OwnerDeletion" {
		t.Errorf("an owner that only the request names gave the stamp %+v: %v", reason.StampOn(pod), err)
	}
	if !stamper.Handle(t.Context(), admission.Request{}).Allowed {
		t.Error("a request that cannot be read was denied")
	}
}

func TestStamperIgnoresARequestWithoutAUID(t *testing.T) {
	named := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}
	if wantsStamp(named, &metav1.DeleteOptions{}, "admin") {
		t.Error("a pod would be patched by its name alone")
	}
}
