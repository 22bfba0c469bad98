//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/test/harness"
)

const (
	keptByP = "postlude.dev/policy: p"
	// pastLinger is long enough for an object that nothing needs to have gone.
	pastLinger = v1alpha1.Linger + 3*time.Second
)

// keptService applies a Service, and returns it once it has the finalizer.
func keptService(e *harness.Env, name, spec string) *corev1.Service {
	e.T.Helper()
	e.Applyf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s, labels: {kept: 'yes'}}, spec: {ports: [{port: 8080}], %s}}", name, spec)
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
	awaitFinalizer(e, service, v1alpha1.FinalizerKeep, true)
	return service
}

func expectToStay(e *harness.Env, period time.Duration, objects ...client.Object) {
	e.T.Helper()
	e.Consistently("the kept objects to stay", period, func() error {
		for _, object := range objects {
			if !e.Exists(object) {
				return fmt.Errorf("%T %s is gone", object, object.GetName())
			}
		}
		return nil
	})
}

func awaitNoSlices(e *harness.Env) {
	e.T.Helper()
	e.Eventually("the EndpointSlices to go", func() error {
		var list discoveryv1.EndpointSliceList
		if err := e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace)); err != nil || len(list.Items) == 0 {
			return err
		}
		return fmt.Errorf("there is still %s", list.Items[0].Name)
	})
}

func TestKeptServiceAnswersForATerminatingPod(t *testing.T) {
	t.Parallel()
	for kind, spec := range map[string]string{"cluster IP": "", "headless": "clusterIP: None"} {
		for _, cascade := range []string{"background", "foreground"} {
			t.Run(kind+" "+cascade, func(t *testing.T) {
				e := harness.New(t)
				e.Policy("p", "keep: [{kind: Service, name: web}]")
				e.Apply(webManifest(lingeringServer, keptByP))
				pod := e.AwaitPods("app=web", 1)[0]
				service := keptService(e, "web", "selector: {app: web}, "+spec)
				e.Applyf("---\n{apiVersion: v1, kind: Pod, metadata: {name: client}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: c, image: %q, command: [sh, -c, %q]}]}}",
					harness.ImageBusybox, `get() { timeout 10 wget -qO /dev/null http://web:8080/passwd 2>&1; }; until get >/dev/null; do sleep 0.3; done; while :; do get && echo ok || echo failed; sleep 0.3; done`)
				e.AwaitPod("client")
				awaitAnswers := func(more int) string {
					logs := e.Logs("client", "")
					want := strings.Count(logs, "\n") + more
					e.Eventually("the client's requests", func() error {
						if logs = e.Logs("client", ""); strings.Count(logs, "\n") < want {
							return fmt.Errorf("it has printed %q", logs)
						}
						return nil
					})
					return logs
				}
				awaitAnswers(2)

				e.Kubectl("delete", "service/web", "deployment/web", "--cascade="+cascade, "--wait=false")
				awaitTerminating(e, pod)
				expectToStay(e, pastLinger, service)
				if logs := awaitAnswers(3); strings.Contains(logs, "failed") {
					t.Errorf("requests failed while the pod was terminating:\n%s", logs)
				}
				letGo(e, pod)
				e.AwaitGone(service)
				awaitNoSlices(e)
			})
		}
	}
}

// membersWithServices starts a StatefulSet whose pods stop only when let go, and gives each a kept Service.
func membersWithServices(e *harness.Env, count int) ([]*corev1.Pod, []*corev1.Service) {
	e.T.Helper()
	e.Policy("p", "keep: [{kind: Service, selector: {matchLabels: {kept: 'yes'}}}]")
	e.Applyf(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: %d
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db, %s}}
    spec: {terminationGracePeriodSeconds: 100, containers: [%s]}`, count, keptByP, lingeringServer)
	pods := e.AwaitPods("app=db", count)
	var services []*corev1.Service
	for _, pod := range pods {
		services = append(services, keptService(e, pod.Name, "selector: {statefulset.kubernetes.io/pod-name: "+pod.Name+"}"))
	}
	e.T.Cleanup(func() {
		for _, pod := range pods {
			letGo(e, pod)
		}
	})
	return pods, services
}

func TestKeptServiceOfEachMemberOutlivesItsOwnPod(t *testing.T) {
	e := harness.New(t)
	pods, services := membersWithServices(e, 5)
	e.Kubectl("delete", "service", "db-2", "db-3", "db-4", "--wait=false")
	e.Kubectl("scale", "statefulset/db", "--replicas=2")
	// The turn of the lower two comes long after their Services were deleted.
	expectToStay(e, pastLinger, services[2], services[3], services[4])
	for i := 4; i >= 2; i-- {
		awaitTerminating(e, pods[i])
		expectToStay(e, time.Second, services[i])
		letGo(e, pods[i])
		e.AwaitGone(services[i])
		var now corev1.Pod // It may be gone too.
		if e.Must(client.IgnoreNotFound(e.TryGet(pods[i].Name, &now))); now.Status.Phase == corev1.PodRunning {
			t.Errorf("Service db-%d went before its pod", i)
		}
	}
}

func TestKeptServiceIsNotStrandedByScalingBackUp(t *testing.T) {
	e := harness.New(t)
	pods, services := membersWithServices(e, 3)
	e.Kubectl("scale", "statefulset/db", "--replicas=1")
	e.Kubectl("delete", "service", "db-1", "db-2", "--wait=false")
	expectToStay(e, pastLinger, services[1], services[2])

	e.Kubectl("scale", "statefulset/db", "--replicas=3")
	e.AwaitGone(services[1]) // Its pod is wanted again.
	letGo(e, pods[2])
	e.AwaitGone(services[2]) // Its pod's successor never used it.
	e.AwaitPods("app=db", 3)
	expectUntouched(e, pods[:2])
}

func TestKeptServiceDeletedAloneGoesAfterTheWait(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", "keep: [{kind: Service, name: web}]")
	e.Apply(webManifest(promptServer, keptByP))
	pod := e.AwaitPods("app=web", 1)[0]
	service := keptService(e, "web", "selector: {app: web}")
	began := time.Now()
	e.Kubectl("delete", "service", "web", "--cascade=orphan")
	// A deletion timestamp has whole seconds.
	if stayed := time.Since(began); stayed < v1alpha1.Linger-time.Second || e.Exists(service) {
		t.Errorf("the Service stayed for %s", stayed)
	}
	expectUntouched(e, []*corev1.Pod{pod})
	awaitNoSlices(e)
}

func TestKeptServiceLosesTheStandInOfADeniedDelete(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", "keep: [{kind: Service, name: web}]")
	startWeb(e, promptServer)
	keptService(e, "web", "selector: {app: web}")
	// This is all that the webhook has done when a later check denies the delete.
	e.Must(keep.BeforeDelete(e.Ctx, e.Client, e.Client, e.Namespace, "web"))
	var standIns discoveryv1.EndpointSliceList
	e.Must(e.Client.List(e.Ctx, &standIns, client.InNamespace(e.Namespace), client.HasLabels{v1alpha1.LabelStandIn}))
	if len(standIns.Items) != 1 {
		t.Fatalf("there are %d stand-ins", len(standIns.Items))
	}
	expectToStay(e, 3*time.Second, &standIns.Items[0])
	e.AwaitGone(&standIns.Items[0])
}

func TestKeepEndsAtItsTimeoutAndWithItsPolicy(t *testing.T) {
	e := harness.New(t)
	e.Policy("p", "keep: [{kind: Service, name: web, timeout: 5s}, {kind: Service, name: spare}]")
	e.Apply(webManifest(lingeringServer, keptByP))
	pod := e.AwaitPods("app=web", 1)[0]
	web, spare := keptService(e, "web", "selector: {app: web}"), keptService(e, "spare", "")
	policy := e.AwaitPolicy("p")
	e.Delete(pod)
	e.Delete(web)
	e.AwaitGone(web)
	e.AwaitEvent(policy, "KeepTimedOut")

	letGo(e, pod)
	letGo(e, e.AwaitPods("app=web", 1)[0])
	e.Delete(policy)
	awaitFinalizer(e, spare, v1alpha1.FinalizerKeep, false)
}

// Helm removed the identity of a pod that was still stopping.
func TestKeptDependenciesWorkThroughHelmUninstall(t *testing.T) {
	e := harness.New(t)
	e.Kubectl("create", "configmap", "guestbook")
	installAsChart(e, e.ReadFile("examples/keep-dependencies.yaml", "image: busybox", "image: "+harness.ImageProbe,
		`command: [sh, -c, "trap 'exit 0' TERM; httpd -p 8080 -h /etc; sleep 365d & wait"]`, "command: [/probe, serve]",
		"exec: {command: [wget, -qO-, 'http://shop:8080/hostname']}", "exec: {command: [/probe, get, 'http://shop:8080']}\n"+
			"    - {name: sign, exec: {command: [/probe, label, guestbook]}}\n    - {name: read, exec: {command: [/probe, label, shop]}}"))
	policy := e.AwaitPolicy("shop")
	pod := e.AwaitPods("app=shop", 1)[0]

	e.Helm("uninstall", "app")
	record := e.AwaitRecord(pod)
	for _, step := range []string{"say-goodbye", "sign", "read"} {
		e.ExpectAction(record, step, v1alpha1.ResultSucceeded)
	}
	guestbook := &corev1.ConfigMap{}
	if e.Get("guestbook", guestbook); guestbook.Labels["left"] != pod.Name {
		t.Errorf("the guestbook has %v", guestbook.Labels)
	}
	e.AwaitGone(policy)
	if left := e.Kubectl("get", "serviceaccount,role,rolebinding,configmap,service", "--output", "name"); strings.Contains(left, "shop") {
		t.Errorf("the policy went and left:\n%s", left)
	}
}
