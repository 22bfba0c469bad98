//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

func TestCleanupRunsOnceHoweverACronJobsPodEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command  string
		delete   bool
		want     verdict
		exitCode int32
		outcome  batchv1.JobConditionType
	}{
		"succeeds":            {command: `exit, "0"`, want: "Completion/NoRestart", outcome: batchv1.JobComplete},
		"fails":               {command: `exit, "7"`, want: "Failure/NoRestart", exitCode: 7, outcome: batchv1.JobFailed},
		"passes its deadline": {command: "idle", want: "DeadlineExceeded/NoRestart", outcome: batchv1.JobFailed},
		"is deleted":          {command: "idle", delete: true, want: "OwnerDeletion/NoRestart"},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			s := e.Sink()
			// The failing hook shows that cleanup has no say in the Job's outcome.
			cleanupPolicy(e, noticeHook, sinkHook("count"), hookWith(shellHook("broken", "exit 1"), "retries: 0"))
			cronJob := witnesses{kind: "CronJob", program: "command: [/probe, " + c.command + "]"}
			e.Apply(strings.Replace(cronJob.manifest(), "jobTemplate: {spec: {", "jobTemplate: {spec: {backoffLimit: 0, ", 1))
			e.Kubectl("patch", "cronjob", "app", "--subresource=status", "--type=merge", "-p", `{"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}}`)
			var pod *corev1.Pod
			e.Eventually("the CronJob's pod to have started", func() error {
				if pods := e.Pods("app=app"); len(pods) == 1 && pods[0].Status.Phase != corev1.PodPending {
					pod = pods[0]
					return nil
				}
				return fmt.Errorf("it has not")
			})
			job := metav1.GetControllerOf(pod).Name
			if c.delete {
				e.Kubectl("delete", "cronjob", "app")
			} else if c.command == "idle" {
				e.Kubectl("patch", "job", job, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
			}

			record := expectTold(e, pod, c.want)
			for route, told := range map[string]notice.Notice{"Job": testimonyIn(e, record).File, "request": noticeIn(e, s.Await("/count", 1)[0])} {
				if len(told.Containers) != 1 || told.Containers[0].ExitCode == nil || *told.Containers[0].ExitCode != c.exitCode {
					t.Errorf("the %s was told the exits %+v, want %d", route, told.Containers, c.exitCode)
				}
			}
			if c.outcome != "" {
				e.Kubectl("wait", "job/"+job, "--for", "condition="+string(c.outcome), "--timeout", "60s")
			}
			// Clearing a finished pod and its record away must not begin a second termination.
			if e.Exists(pod) && c.command != "idle" {
				e.Await("the pod to be marked", pod.Name, pod, func() bool { return pod.Annotations[v1alpha1.AnnotationRecorded] != "" })
				e.Delete(record)
				e.Delete(pod)
			}
			e.AwaitGone(pod)
			awaitNoHookJobs(e)
			expectCalls(e, s, "/count", 1)
		})
	}
}

func TestCleanupRunsForPodsDeletedStraightAfterCreation(t *testing.T) {
	e := harness.New(t)
	const count = 100
	s := e.Sink()
	cleanupPolicy(e, sinkHook("gone"))
	want := map[string]int{}
	for i := range count {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: fmt.Sprint("brief-", i), Labels: map[string]string{v1alpha1.LabelPolicy: "witness"}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: harness.ImageProbe}}},
		}
		if i%4 == 0 {
			pod.Spec.NodeName = "node3" // The others race the scheduler. These are sure to reach a kubelet.
		}
		e.Must(e.Client.Create(e.Ctx, pod))
		e.Delete(pod)
		want[string(pod.UID)] = 1
	}
	e.Eventually("the pods to go", func() error {
		if left := len(e.Pods(v1alpha1.LabelPolicy)); left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
	for _, request := range s.Requests("/gone") {
		want[noticeIn(e, request).ID]--
	}
	for id, missing := range want {
		if missing != 0 {
			t.Errorf("pod %s got %d cleanups", id, 1-missing)
		}
	}
}

func TestCleanupLetsGoAndSaysWhy(t *testing.T) {
	t.Parallel()
	job := func(fields, pod string) string {
		return fmt.Sprintf("{name: hook, %s, job: {podTemplate: {spec: {%s}}}}", fields, pod)
	}
	const runs = `containers: [{name: c, image: "postlude.test/probe:1", command: [/probe, exit, "3", refused]`
	for name, c := range map[string]struct {
		hook   string
		result v1alpha1.Result
		cause  string
	}{
		"out of retries":           {job("retries: 1", runs+"}]"), v1alpha1.ResultFailed, "3"},
		"failing until its time":   {job("retries: 100, timeout: 25s", runs+"}]"), v1alpha1.ResultTimedOut, "3"},
		"a missing image":          {job("timeout: 25s", `containers: [{name: c, image: "postlude.test/absent:1", imagePullPolicy: Never}]`), v1alpha1.ResultTimedOut, "absent"},
		"a missing ServiceAccount": {job("retries: 0", "serviceAccountName: absent, "+runs+"}]"), v1alpha1.ResultFailed, "absent"},
		"a missing Secret":         {job("retries: 0", runs+", envFrom: [{secretRef: {name: absent}}]}]"), v1alpha1.ResultFailed, "absent"},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			cleanupPolicy(e, c.hook)
			pod := startBarePod(e, "app", "")
			e.Delete(pod)
			record := e.AwaitPhase(pod, v1alpha1.PhaseFailed)
			action := expectOutcome(e, record, "hook", c.result, c.cause)
			if name == "out of retries" && (action.Attempts != 2 || !strings.Contains(action.Output, "refused")) {
				t.Errorf("there were %d attempts, with the output %q", action.Attempts, action.Output)
			}
			e.AwaitEvent(pod, "ActionFailed")
			e.AwaitGone(pod)
			awaitNoHookJobs(e)
		})
	}
}

func TestCleanupHoldsUntilAPersonDecides(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/first", sink.Answer{Status: 500})
	cleanupPolicy(e, sinkHook("first", "retries: 0", "onFailure: Hold"), sinkHook("second"))
	retried, released := startBarePod(e, "retried", ""), startBarePod(e, "released", "")
	for _, pod := range []*corev1.Pod{retried, released} {
		e.Delete(pod)
		record := e.AwaitPhase(pod, v1alpha1.PhaseHeld)
		if said := record.Status.Conditions[0].Message; !strings.Contains(said, "500") || !strings.Contains(said, "retry") {
			t.Errorf("the held record says %q", said)
		}
		e.AwaitEvent(pod, "Held")
	}
	e.Consistently("the pods to be held", 2*time.Second, func() error {
		if !e.Exists(retried) || !e.Exists(released) || len(s.Requests("/second")) > 0 {
			return fmt.Errorf("cleanup went on")
		}
		return nil
	})

	e.Patch(released, "metadata: {finalizers: null}")
	expectOutcome(e, e.AwaitPhase(released, v1alpha1.PhaseFailed), "second", v1alpha1.ResultSkipped, "released")

	s.Script("/first", sink.Answer{})
	e.Kubectl("annotate", "pod", "retried", v1alpha1.AnnotationRetry+"=1")
	e.AwaitPhase(retried, v1alpha1.PhaseSucceeded)
	e.AwaitGone(retried)
	expectCalls(e, s, "/second", 1)
}

func TestCleanupThatDoesNotMatchHoldsNothing(t *testing.T) {
	e := harness.New(t)
	cleanupPolicy(e, sinkHook("leave", "when: {reasons: [ScaleDown]}"))
	e.Applyf("apiVersion: v1\nkind: Pod\nmetadata: {name: app, labels: {postlude.dev/policy: witness}}\nspec: {terminationGracePeriodSeconds: 300, containers: [%s]}", lingeringServer)
	pod := e.AwaitPod("app")
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, true)
	e.Delete(pod)
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, false) // While its container still runs.
	letGo(e, pod)
	expectOutcome(e, e.AwaitPhase(pod, v1alpha1.PhaseSucceeded), "leave", v1alpha1.ResultSkipped, "when.reasons")
}

func TestCleanupRunsByThePolicyAsItStoodWhenThePodWasDeleted(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	e.Policy("witness", "{}")
	e.Applyf("apiVersion: v1\nkind: Pod\nmetadata: {name: app, labels: {postlude.dev/policy: witness}}\nspec: {terminationGracePeriodSeconds: 300, containers: [%s]}", lingeringServer)
	pod := e.AwaitPod("app")
	if len(pod.Finalizers) > 0 {
		t.Errorf("a policy without cleanup gave the finalizers %v", pod.Finalizers)
	}
	cleanupPolicy(e, sinkHook("then"))
	awaitFinalizer(e, pod, v1alpha1.FinalizerCleanup, true)
	e.Delete(pod)
	e.AwaitPhase(pod, v1alpha1.PhaseStopping)
	cleanupPolicy(e, sinkHook("later"))
	letGo(e, pod)
	e.AwaitGone(pod)
	expectCalls(e, s, "/then", 1)
	expectCalls(e, s, "/later", 0)
}

func TestCleanupOfADeletedPolicyLingersAndThenFreesItsPods(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	cleanupPolicy(e, sinkHook("gone"))
	leaving, staying := startBarePod(e, "leaving", ""), startBarePod(e, "staying", "")
	policy := e.AwaitPolicy("witness")
	e.Delete(policy)
	e.Delete(leaving)
	e.AwaitGone(policy)
	if e.Get("staying", staying); len(staying.Finalizers) > 0 || staying.Labels[v1alpha1.LabelHeld] != "" {
		t.Errorf("the policy is gone, and its pod still has %v", staying.Finalizers)
	}
	if told := s.Requests("/gone"); len(told) != 1 || noticeIn(e, told[0]).Name != "leaving" {
		t.Errorf("cleanup ran %d times, want once for the pod that went with the policy", len(told))
	}
}

func TestCleanupAfterAForceDeleteWaitsForTheExit(t *testing.T) {
	e := harness.New(t)
	cleanupPolicy(e, noticeHook)
	// A kubelet of 1.34 kills it within seconds. One of 1.29 allows it the pod's own grace period.
	pod := witnesses{kind: "Pod", program: "command: [/probe, linger, 30s]", pod: "terminationGracePeriodSeconds: 300"}.start(e)[0]
	e.Delete(pod, client.GracePeriodSeconds(0))
	record := expectTold(e, pod, "Deletion/NoRestart")
	expectStopConfirmed(e, record, true)
	exit := containerResult(e, record, "app")
	if grace := *record.Status.GracePeriod; grace != (v1alpha1.GracePeriod{Requested: "300s", Effective: "0s"}) || exit.Killed != (*exit.ExitCode == 137) {
		t.Errorf("the record has the grace period %+v and the containers %+v", grace, record.Status.Containers)
	}
	if e.AtLeast("1.34") && !exit.Killed {
		t.Errorf("the container was not killed: %+v", exit)
	}
	e.AwaitGone(pod)
}

func TestCleanupInADeletedNamespaceIsMissedAndRecorded(t *testing.T) {
	e := harness.New(t)
	cleanupPolicy(e, hookWith(shellHook("flush", "true"), "onFailure: Hold"))
	pod := startBarePod(e, "app", "")
	namespace := &corev1.Namespace{}
	e.Must(e.Client.Get(e.Ctx, client.ObjectKey{Name: e.Namespace}, namespace))
	e.DeleteNamespace()
	record := expectRecorded(e, pod, "NamespaceDeletion/NoRestart")
	if action := expectOutcome(e, record, "flush", v1alpha1.ResultMissed, "namespace"); action.Attempts != 0 || record.Namespace != harness.SystemNamespace {
		t.Errorf("the record is in %s and shows %d attempts", record.Namespace, action.Attempts)
	}
	e.AwaitGone(namespace)
}

func TestCleanupOfANodeThatMatchesAgainIsCancelled(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	s.Script("/uninstall", sink.Answer{Status: 202, Header: map[string]string{"Retry-After": "1"}})
	cleanupPolicy(e, sinkHook("uninstall", "when: {reasons: [NodeMismatch]}"))
	pod := witnesses{kind: "DaemonSet"}.start(e)[0]
	selectNode := func(node string) {
		e.Kubectl("patch", "daemonset", "app", "-p", fmt.Sprintf(`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": %q}}}}}`, node))
	}
	selectNode("none")
	s.Await("/uninstall", 1)
	selectNode("node2")
	expectOutcome(e, e.AwaitRecord(pod), "uninstall", v1alpha1.ResultCancelled, "again")
	e.AwaitGone(pod)
}

func TestCleanupJobsAreCappedAndLeaveRoomForOtherNamespaces(t *testing.T) {
	e := harness.New(t)
	const share = 20 // Half of the chart's hooks.maxJobs.
	// Nobody serves the scheduler, so these pods and their Jobs cost the nodes nothing.
	cleanupPolicy(e, `{name: stuck, job: {podTemplate: {spec: {schedulerName: nobody, containers: [{name: c, image: "postlude.test/probe:1"}]}}}}`)
	for i := range share + 10 {
		e.Apply(witnesses{kind: "Pod", name: fmt.Sprint("p", i), pod: "schedulerName: nobody"}.manifest())
	}
	e.Kubectl("delete", "pods", "--selector", v1alpha1.LabelPolicy, "--wait=false")
	var jobs batchv1.JobList
	countJobs := func() error {
		if e.Must(e.Client.List(e.Ctx, &jobs, client.InNamespace(e.Namespace))); len(jobs.Items) != share {
			return fmt.Errorf("there are %d", len(jobs.Items))
		}
		return nil
	}
	e.Eventually("the namespace's share of Jobs", countJobs)
	if job := jobs.Items[0]; job.Annotations["argocd.argoproj.io/compare-options"] == "" || slices.ContainsFunc(job.OwnerReferences,
		func(o metav1.OwnerReference) bool { return o.Kind == v1alpha1.KindTerminationPolicy }) {
		t.Errorf("GitOps tools would take the Job for theirs: %v, %v", job.Annotations, job.OwnerReferences)
	}

	other := e.Another()
	cleanupPolicy(other, noticeHook)
	pod := startBarePod(other, "app", "")
	other.Delete(pod)
	expectTold(other, pod, "Deletion/NoRestart")
	e.Must(countJobs())

	for _, held := range e.Pods(v1alpha1.LabelPolicy) {
		e.Patch(held, "metadata: {finalizers: null}")
	}
	awaitNoHookJobs(e)
}
