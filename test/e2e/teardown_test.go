//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

func TestTeardownBeforeReachesThePodsAndAfterSeesNone(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, pod := startWeb(e, lingeringServer)
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s]",
		shellHook("reach", fmt.Sprintf("wget -qO- http://%s:8080/passwd && cat $KUBE_DELETE_FILE", pod.Status.PodIP)), sinkHook("after")))

	e.Kubectl("delete", "deployment", "web", "--wait=false")
	awaitTerminating(e, pod)
	waiting := e.AwaitRecordThat(web, "waits for the pod", func(r *v1alpha1.Termination) bool {
		return slices.ContainsFunc(r.Status.Conditions, func(c metav1.Condition) bool { return strings.Contains(c.Message, pod.Name) })
	})
	if out := e.ExpectAction(waiting, "reach", v1alpha1.ResultSucceeded).Output; !strings.Contains(out, "root:") || !strings.Contains(out, `"kind":"Deployment"`) {
		t.Errorf("the before hook printed %q", out)
	}
	expectCalls(e, s, "/after", 0)

	letGo(e, pod)
	call := s.Await("/after", 1)[0]
	if left := e.Pods("app=web"); len(left) > 0 {
		t.Errorf("the after hook ran beside %s", left[0].Name)
	}
	var told notice.Notice
	e.Must(json.Unmarshal([]byte(call.Body), &told))
	if told.Reason != notice.ReasonDeletion || told.Name != "web" || told.Labels["app"] != "web" || call.Header.Get("Ce-Type") != "dev.postlude.after" {
		t.Errorf("the after hook was told %+v with %v", told, call.Header)
	}
	e.AwaitGone(web)
}

func TestTeardownMissesBeforeWhereThePodsGoFirst(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, _ := startWeb(e, promptServer)
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s]", sinkHook("before"), sinkHook("after")))
	e.Kubectl("delete", "deployment", "web", "--cascade=foreground")
	expectMissedFor(e, e.AwaitRecord(web), "before", "foreground")
	expectCalls(e, s, "/before", 0)
	expectCalls(e, s, "/after", 1)
}

func TestTeardownNeverRunsAfterBesideARunningPod(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, pod := startWeb(e, lingeringServer)
	defer letGo(e, pod)
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("podsTimeout: 5s\nafter: [%s]", sinkHook("after")))
	e.Kubectl("delete", "deployment", "web")
	if a := e.ExpectAction(e.AwaitRecord(web), "after", v1alpha1.ResultTimedOut); !strings.Contains(a.Message, pod.Name+" was still running") {
		t.Errorf("the record says %q", a.Message)
	}
	expectCalls(e, s, "/after", 0)
}

func TestTeardownOfEachKind(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	template := func(name, restart string) string {
		return fmt.Sprintf("template: {metadata: {labels: {app: %s}}, spec: {restartPolicy: %s, containers: [%s]}}", name, restart, promptServer)
	}
	e.Apply(widgetDefinition)
	e.Kubectl("wait", "--for", "condition=Established", "crd/widgets.postlude.test")
	for name, k := range map[string]struct{ apiVersion, kind, spec string }{
		"statefulset": {"apps/v1", "StatefulSet", "selector: {matchLabels: {app: statefulset}}, " + template("statefulset", "Always")},
		"replicaset":  {"apps/v1", "ReplicaSet", "selector: {matchLabels: {app: replicaset}}, " + template("replicaset", "Always")},
		"job":         {"batch/v1", "Job", template("job", "Never")},
		"cronjob":     {"batch/v1", "CronJob", "schedule: '0 0 29 2 *', jobTemplate: {spec: {" + template("cronjob", "Never") + "}}"},
		"service":     {"v1", "Service", "ports: [{port: 80}]"},
		"widget":      {"postlude.test/v1", "Widget", ""},
	} {
		t.Run(name, func(t *testing.T) {
			e := e.For(t)
			e.Applyf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {tear: down}}, spec: {%s}}", k.apiVersion, k.kind, name, k.spec)
			target := &unstructured.Unstructured{Object: map[string]any{"apiVersion": k.apiVersion, "kind": k.kind}}
			e.Get(name, target)
			switch name {
			case "cronjob":
				e.Kubectl("create", "job", "by-hand", "--from", "cronjob/cronjob")
			case "widget":
				e.Applyf(`---
{apiVersion: apps/v1, kind: ReplicaSet, spec: {selector: {matchLabels: {app: widget}}, %s},
 metadata: {name: widget, ownerReferences: [{apiVersion: postlude.test/v1, kind: Widget, name: widget, uid: %s}]}}`, template("widget", "Always"), target.GetUID())
			}
			if name != "service" {
				e.AwaitPods("app="+name, 1)
			}
			policy := teardownInForce(e, name, fmt.Sprintf("target: {apiVersion: %s, kind: %s, selector: {matchLabels: {tear: down}}}\nafter: [%s]", k.apiVersion, k.kind, sinkHook(name)))
			if policy.Status.Targets != 1 {
				t.Errorf("the policy counts %d targets", policy.Status.Targets)
			}
			e.Kubectl("delete", name, name)
			if left := e.Pods("app=" + name); len(left) > 0 {
				t.Errorf("the delete returned with %s still there", left[0].Name)
			}
			e.ExpectAction(e.AwaitRecord(target), name, v1alpha1.ResultSucceeded)
			expectCalls(e, s, "/"+name, 1)
		})
	}
}

// widgetDefinition is a kind that hack/deploy grants through extraKinds.
const widgetDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.postlude.test}
spec:
  group: postlude.test
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func TestTeardownOfAKindThatIsNotGrantedSaysWhatToDo(t *testing.T) {
	e := harness.New(t)
	applyTeardown(e, "p", "target: {apiVersion: policy/v1, kind: PodDisruptionBudget, name: x}")
	policy := &v1alpha1.TeardownPolicy{}
	e.Await("the policy to name the remedy", "p", policy, func() bool {
		ready := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady)
		return ready != nil && ready.Reason == v1alpha1.ReasonKindUnavailable && strings.Contains(ready.Message, "extraKinds")
	})
}

func TestTeardownOfACronJobsFinishedJobs(t *testing.T) {
	e := harness.New(t)
	// The hook's own Jobs would match this selector too.
	teardownInForce(e, "runs", "target: {apiVersion: batch/v1, kind: Job, selector: {matchExpressions: [{key: spared, operator: DoesNotExist}]}}\nafter: ["+shellHook("forget", "echo $KUBE_DELETE_NAME")+"]")
	e.Kubectl("create", "cronjob", "nightly", "--image", harness.ImageBusybox, "--schedule", "0 0 29 2 *", "--", "true")
	jobs := map[string]*batchv1.Job{"first": {}, "second": {}}
	for name, job := range jobs {
		e.Kubectl("create", "job", name, "--from", "cronjob/nightly")
		e.Await("the Job to finish", name, job, func() bool { return job.Status.CompletionTime != nil && len(job.Finalizers) > 0 })
	}
	e.Kubectl("delete", "job", "first")
	e.Kubectl("delete", "cronjob", "nightly")
	for name, reason := range map[string]string{"first": "Deletion", "second": "OwnerDeletion"} {
		record := e.AwaitRecord(jobs[name])
		if out := e.ExpectAction(record, "forget", v1alpha1.ResultSucceeded).Output; out != name+"\n" || record.Status.Notice.Reason != reason {
			t.Errorf("for Job %s the hook printed %q, and the reason is %s", name, out, record.Status.Notice.Reason)
		}
	}
	awaitNoHookJobs(e)
	if records := strings.Fields(e.Kubectl("get", "terminations", "--output", "name")); len(records) != 2 {
		t.Errorf("the records are %v", records)
	}
}

func TestTeardownFreesATargetThatNoPolicySelects(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, pod := startWeb(e, promptServer)
	spec := "after: [" + sinkHook("after") + "]\ntarget: {apiVersion: apps/v1, kind: Deployment, selector: {matchLabels: {app: %s}}}"
	policy := teardownInForce(e, "web", fmt.Sprintf(spec, "web"))
	awaitFinalizer(e, web, v1alpha1.FinalizerTeardown, true)
	e.Patch(web, "metadata: {labels: {app: other}}")
	awaitFinalizer(e, web, v1alpha1.FinalizerTeardown, false)
	applyTeardown(e, "web", fmt.Sprintf(spec, "other"))
	awaitFinalizer(e, web, v1alpha1.FinalizerTeardown, true)
	applyTeardown(e, "web", fmt.Sprintf(spec, "web"))
	awaitFinalizer(e, web, v1alpha1.FinalizerTeardown, false)
	e.Patch(web, "metadata: {labels: {app: web}}")
	awaitFinalizer(e, web, v1alpha1.FinalizerTeardown, true)

	e.Delete(policy)
	e.AwaitGone(policy)
	if e.Get("web", web); len(web.Finalizers) > 0 {
		t.Errorf("the policy went and left %v", web.Finalizers)
	}
	expectUntouched(e, []*corev1.Pod{pod})
	e.Kubectl("delete", "deployment", "web")
	expectCalls(e, s, "/after", 0)
}

func TestTeardownByTwoPoliciesWaitsForBoth(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, pod := startWeb(e, promptServer)
	s.Script("/slow-before", sink.Answer{Status: 202, Header: map[string]string{"Retry-After": "1"}})
	for _, name := range []string{"quick", "slow"} {
		teardownInForce(e, name, targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s]", sinkHook(name+"-before"), sinkHook(name+"-after")))
	}
	e.Kubectl("delete", "deployment", "web", "--wait=false")
	s.Await("/quick-before", 1)
	s.Await("/slow-before", 3)
	expectUntouched(e, []*corev1.Pod{pod})

	// What runs is the policy as it stood when the teardown began.
	applyTeardown(e, "slow", targetWeb+"after: ["+sinkHook("edited")+"]")
	e.AwaitTeardownPolicy("slow")
	s.Script("/slow-before", sink.Answer{})
	e.AwaitGone(web)
	expectCalls(e, s, "/quick-before", 1)
	expectCalls(e, s, "/quick-after", 1)
	expectCalls(e, s, "/slow-after", 1)
	expectCalls(e, s, "/edited", 0)
	records := e.Records(web)
	if len(records) != 2 || records[0].Status.Phase != v1alpha1.PhaseSucceeded || records[1].Status.Phase != v1alpha1.PhaseSucceeded {
		t.Errorf("want two records that succeeded, got %+v", records)
	}
}

func TestTeardownHoldsUntilAPersonDecides(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/backup", sink.Answer{Status: 500})
	s.Script("/after", sink.Answer{Status: 500})
	web, pod := startWeb(e, promptServer)
	hold := "retries: 0, onFailure: Hold"
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s, %s]", sinkHook("backup", hold), sinkHook("after", hold), sinkHook("last")))
	e.Kubectl("delete", "deployment", "web", "--wait=false")
	e.AwaitPhase(web, v1alpha1.PhaseHeld)
	expectUntouched(e, []*corev1.Pod{pod})

	s.Script("/backup", sink.Answer{})
	e.Kubectl("annotate", "deployment", "web", v1alpha1.AnnotationRetry+"=1")
	e.AwaitRecordThat(web, "is held by the after hook", func(r *v1alpha1.Termination) bool {
		return r.Status.Phase == v1alpha1.PhaseHeld && r.Status.StoppedAt != nil
	})

	e.Patch(web, "metadata: {finalizers: null}")
	expectSkippedFor(e, e.AwaitRecord(web), "last", "released")
	expectCalls(e, s, "/after", 1)
}

func TestTeardownStaysHeldThroughASecondDelete(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/backup", sink.Answer{Status: 500})
	web, pod := startWeb(e, promptServer)
	teardownInForce(e, "web", targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s]", sinkHook("backup", "retries: 0, onFailure: Hold"), sinkHook("wipe")))
	e.Kubectl("delete", "deployment", "web", "--wait=false")
	e.AwaitPhase(web, v1alpha1.PhaseHeld)

	e.Kubectl("delete", "deployment", "web", "--wait=false", "--cascade=foreground")
	e.AwaitGone(pod)
	e.AwaitRecordThat(web, "is still held", func(r *v1alpha1.Termination) bool {
		return r.Status.Phase == v1alpha1.PhaseHeld && r.Status.Cascade == "Foreground"
	})
	expectCalls(e, s, "/wipe", 0)
}

func TestTeardownRunsOnceThoughItsRecordExpiresFirst(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	web, _ := startWeb(e, promptServer)
	s.Script("/slow", sink.Answer{Status: 202, Header: map[string]string{"Retry-After": "1"}})
	teardownInForce(e, "quick", targetWeb+"recordTTL: 1s\nafter: ["+sinkHook("quick")+"]")
	teardownInForce(e, "slow", targetWeb+"after: ["+sinkHook("slow")+"]")
	e.Kubectl("delete", "deployment", "web", "--wait=false")
	s.Await("/quick", 1)
	e.Eventually("one record to expire", func() error {
		if records := e.Records(web); len(records) != 1 {
			return fmt.Errorf("there are %d", len(records))
		}
		return nil
	})
	s.Script("/slow", sink.Answer{})
	e.AwaitGone(web)
	expectCalls(e, s, "/quick", 1)
}

func TestTeardownInADyingNamespaceIsMissedAndRecorded(t *testing.T) {
	e := harness.New(t)
	// Not startWeb: Kubernetes can leave a deleted namespace alone for half the grace period of its pods.
	e.Kubectl("create", "deployment", "web", "--image", harness.ImageProbe)
	web, _ := awaitWeb(e)
	e.Kubectl("create", "configmap", "scripts")
	teardownInForce(e, "web", targetWeb+"keep: [{kind: ConfigMap, name: scripts}]\nafter: ["+shellHook("after", "true")+"]")
	e.Kubectl("delete", "namespace", e.Namespace)
	record := e.AwaitRecord(web)
	expectMissedFor(e, record, "after", "is terminating")
	if record.Namespace != harness.SystemNamespace || record.Status.Notice.Reason != "NamespaceDeletion" {
		t.Errorf("the record is in %s with the reason %s", record.Namespace, record.Status.Notice.Reason)
	}
}
