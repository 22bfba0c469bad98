//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

func TestDryRunLeavesNothing(t *testing.T) {
	e := witnessTest(t)
	pod := witnesses{kind: "StatefulSet"}.start(e)[0]
	e.Delete(pod, client.DryRunAll)
	e.Kubectl("delete", "statefulset/app", "--dry-run=server", "--cascade=foreground")
	if stamp, stamped := e.Pod(pod.Name).Annotations[v1alpha1.AnnotationStamp]; stamped {
		t.Errorf("a dry run left the stamp %s", stamp)
	}
	if records := e.Records(pod); len(records) > 0 {
		t.Errorf("a dry run left the record %s", records[0].Name)
	}
	e.Evict(pod)
	expectTold(e, pod, "Eviction/RestartElsewhere")
}

func stampBeside(pod types.UID) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: stampstore.Name(pod)}}
}

// deleteInVain sends a delete that passes Postlude's webhook and fails at another, which has nothing to call.
func deleteInVain(e *harness.Env, pod *corev1.Pod) {
	e.T.Helper()
	e.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: zz-$NAMESPACE}
webhooks:
- name: deny.postlude.test
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig: {service: {namespace: $NAMESPACE, name: nobody}}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}]
`)
	denied := func(options ...client.DeleteOption) bool {
		err := e.Client.Delete(e.Ctx, pod, options...)
		return err != nil && strings.Contains(err.Error(), "deny.postlude.test")
	}
	awaitDenial := func(want bool) {
		e.Eventually(fmt.Sprint("deletes to be denied: ", want), func() error {
			if denied(client.DryRunAll) != want {
				return errors.New("the API server has not caught up")
			}
			return nil
		})
	}
	awaitDenial(true)
	if !denied() {
		e.T.Fatal("the delete was not denied")
	}
	e.Await("the denied delete to leave its stamp", pod.Name, pod, func() bool {
		return pod.Annotations[v1alpha1.AnnotationStamp] != "" || e.Exists(stampBeside(pod.UID))
	})
	e.Kubectl("delete", "validatingwebhookconfiguration", "zz-"+e.Namespace)
	awaitDenial(false)
}

func TestDeniedDeleteLeavesNothingThatCounts(t *testing.T) {
	t.Parallel()
	for name, later := range map[string]func(e *harness.Env, pod *corev1.Pod){
		"an eviction": func(e *harness.Env, pod *corev1.Pod) {
			e.Evict(pod)
			expectTold(e, pod, "Eviction/RestartElsewhere")
		},
		"a rollout": func(e *harness.Env, pod *corev1.Pod) {
			e.Kubectl("rollout", "restart", "statefulset/app")
			expectActor(e, expectTold(e, pod, "Update/RestartInPlace").Status.Notice.Actor, "statefulset-controller")
		},
		"a deadline": func(e *harness.Env, pod *corev1.Pod) {
			e.Patch(pod, "spec: {activeDeadlineSeconds: 1}")
			expectTold(e, pod, "DeadlineExceeded/RestartInPlace")
		},
		"nothing": func(e *harness.Env, pod *corev1.Pod) {
			now := &corev1.Pod{}
			e.Eventually("the stamp to be removed", func() error {
				if now = e.Pod(pod.Name); now.Annotations[v1alpha1.AnnotationStamp] != "" {
					return errors.New("it is still there")
				}
				return nil
			})
			if now.UID != pod.UID || !harness.IsReady(now) || len(e.Records(pod)) > 0 {
				e.T.Error("the pod has ended, or has a record as if it had")
			}
		},
	} {
		t.Run("then "+name, func(t *testing.T) {
			e := witnessTest(t)
			pod := witnesses{kind: "StatefulSet"}.start(e)[0]
			deleteInVain(e, pod)
			later(e, pod)
		})
	}
}

func TestADeleteChangesNoPodThatOnlyWaitsOrHasNoAgent(t *testing.T) {
	t.Parallel()
	for name, containers := range map[string]string{"no agent": "", "a wait": "containers: [{name: app, steps: [{name: wait, sleep: 1s}]}]"} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("witness", containers)
			pod := startBarePod(e, "app", "")
			e.Patch(pod, "metadata: {finalizers: [postlude.test/look]}")
			e.Delete(pod, client.DryRunAll)
			if e.Exists(stampBeside(pod.UID)) {
				t.Error("a dry run left a stamp")
			}
			e.Delete(pod)
			expectActor(e, expectRecorded(e, pod, "Deletion/NoRestart").Status.Notice.Actor, byTheTest)
			if stamp, stamped := e.Pod(pod.Name).Annotations[v1alpha1.AnnotationStamp]; stamped {
				t.Errorf("the pod was changed, which delays its stop: %s", stamp)
			}
			e.Patch(pod, "metadata: {finalizers: null}")
		})
	}
}

func TestDeniedDeleteOfAPodWithoutAnAgentLeavesNothingThatCounts(t *testing.T) {
	e := harness.New(t)
	e.Sink()
	e.Policy("witness", cleanupToSink)
	pods := witnesses{kind: "StatefulSet", replicas: 2}.start(e)
	for _, pod := range pods {
		if deleteInVain(e, pod); len(e.Records(pod)) > 0 {
			t.Errorf("a denied delete gave %s a record", pod.Name)
		}
	}
	e.Evict(pods[0])
	expectRecorded(e, pods[0], "Eviction/RestartElsewhere")
	e.Kubectl("rollout", "restart", "statefulset/app")
	expectActor(e, expectRecorded(e, pods[1], "Update/RestartInPlace").Status.Notice.Actor, "statefulset-controller")
}

func TestOldStampsAreRemoved(t *testing.T) {
	e := harness.New(t)
	put := func(age time.Duration) types.UID {
		pod, stamps := uuid.NewUUID(), stampstore.Store{Writer: e.Client, Cached: e.Client, SystemNamespace: harness.SystemNamespace}
		_, err := stamps.Put(e.Ctx, plan.Stamp{UID: string(pod), At: time.Now().Add(-age)})
		e.Must(err)
		return pod
	}
	recent, old := put(-time.Hour), put(time.Hour)
	e.AwaitGone(stampBeside(old))
	if !e.Exists(stampBeside(recent)) {
		t.Fatal("a stamp was removed before its time")
	}
	e.Delete(stampBeside(recent))
}

func TestStepsRunWhereTheControllerCannotBeReached(t *testing.T) {
	e := harness.New(t)
	receiver := e.Sink()
	sinkIP := e.Pod("sink").Status.PodIP
	e.Policy("witness", fmt.Sprintf(`containers: [{name: app, steps: [{name: tell, exec: {command: [/probe, notice, "http://%s:8080/told"]}}]}]`, sinkIP))
	pods := witnesses{kind: "StatefulSet", replicas: 2, pod: pinnedTo("node3") + ", terminationGracePeriodSeconds: 120"}.start(e)
	for _, pod := range pods { // As a NetworkPolicy would: packets vanish, and nothing is refused.
		rule := []string{"PREROUTING", "--table", "raw", "--source", pod.Status.PodIP, "!", "--destination", sinkIP, "--jump", "DROP"}
		e.On("node3", append([]string{"iptables", "--wait", "--insert"}, rule...)...)
		t.Cleanup(func() { e.On("node3", append([]string{"iptables", "--wait", "--delete"}, rule...)...) })
	}

	began := time.Now()
	e.Delete(pods[0])
	e.Evict(pods[1])
	for _, request := range receiver.Await("/told", 2) {
		told, want := readTestimony(e, request.Body), verdict("Unknown/Unknown")
		// An eviction leaves no stamp, and that of a delete may not reach the volume in time.
		if told.File.Name == pods[0].Name && told.File.Reason != notice.ReasonUnknown {
			want = "Deletion/RestartInPlace"
		}
		told.expect(e, want)
		// The agent's own tests hold it to 2 s. This tells that apart from waiting for the network to give up.
		if late := request.Time.Sub(began); late > 10*time.Second {
			t.Errorf("the step of %s ran %s after the delete", told.File.Name, late)
		}
	}
	expectRecorded(e, pods[0], "Deletion/RestartInPlace")
	expectRecorded(e, pods[1], "Eviction/RestartElsewhere")
}
