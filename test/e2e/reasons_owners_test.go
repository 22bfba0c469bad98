//go:build e2e

package e2e

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/test/harness"
)

// TestReasonOfOneCommand covers the rows in which one kubectl command ends a pod. POD stands for the pod's name.
func TestReasonOfOneCommand(t *testing.T) {
	t.Parallel()
	const (
		narrowSelector = `{"spec":{"template":{"spec":{"nodeSelector":{"disk":"ssd"}}}}}`
		narrowAffinity = `{"spec":{"template":{"spec":{"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":` +
			`{"nodeSelectorTerms":[{"matchExpressions":[{"key":"disk","operator":"Exists"}]}]}}}}}}}`
	)
	deployment, statefulSet, daemonSet := witnesses{kind: "Deployment"}, witnesses{kind: "StatefulSet"}, witnesses{kind: "DaemonSet"}
	job, cronJob, bare := witnesses{kind: "Job"}, witnesses{kind: "CronJob"}, witnesses{kind: "Pod"}
	replicaSet, controller := witnesses{kind: "ReplicaSet"}, witnesses{kind: "ReplicationController"}
	two := func(w witnesses) witnesses { w.replicas = 2; return w }
	with := func(w witnesses, spec string) witnesses { w.spec = spec; return w }

	for name, tc := range map[string]struct {
		workload witnesses
		command  string
		want     verdict
		actor    string
	}{
		"namespace deleted": {deployment, "delete namespace NAMESPACE", "NamespaceDeletion/NoRestart", byTheNamespace},

		"Deployment deleted":         {deployment, "delete deployment app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"Deployment foreground":      {deployment, "delete deployment app --cascade=foreground", "OwnerDeletion/NoRestart", "garbage-collector"},
		"StatefulSet deleted":        {statefulSet, "delete statefulset app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"StatefulSet foreground":     {statefulSet, "delete statefulset app --cascade=foreground", "OwnerDeletion/NoRestart", "garbage-collector"},
		"DaemonSet deleted":          {daemonSet, "delete daemonset app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"bare ReplicaSet deleted":    {replicaSet, "delete replicaset app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"RC deleted":                 {controller, "delete rc app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"Job deleted":                {job, "delete job app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"CronJob deleted":            {cronJob, "delete cronjob app", "OwnerDeletion/NoRestart", "garbage-collector"},
		"all Deployments deleted":    {deployment, "delete deployments --all", "OwnerDeletion/NoRestart", "garbage-collector"},
		"Deployments by collection":  {deployment, "delete --raw /apis/apps/v1/namespaces/NAMESPACE/deployments", "OwnerDeletion/NoRestart", "garbage-collector"},
		"Deployment to zero":         {deployment, "scale deployment app --replicas=0", "ScaleToZero/NoRestart", "replicaset-controller"},
		"StatefulSet to zero":        {statefulSet, "scale statefulset app --replicas=0", "ScaleToZero/NoRestart", "statefulset-controller"},
		"bare ReplicaSet to zero":    {replicaSet, "scale replicaset app --replicas=0", "ScaleToZero/NoRestart", "replicaset-controller"},
		"RC to zero":                 {controller, "scale rc app --replicas=0", "ScaleToZero/NoRestart", "replication-controller"},
		"Deployment scaled down":     {two(deployment), "scale deployment app --replicas=1", "ScaleDown/NoRestart", "replicaset-controller"},
		"StatefulSet scaled down":    {two(statefulSet), "scale statefulset app --replicas=1", "ScaleDown/NoRestart", "statefulset-controller"},
		"bare ReplicaSet scale down": {two(replicaSet), "scale replicaset app --replicas=1", "ScaleDown/NoRestart", "replicaset-controller"},
		"RC scaled down":             {two(controller), "scale rc app --replicas=1", "ScaleDown/NoRestart", "replication-controller"},

		"DaemonSet selector narrows": {daemonSet, "patch daemonset app -p " + narrowSelector, "NodeMismatch/NoRestart", "daemon-set-controller"},
		"DaemonSet affinity narrows": {daemonSet, "patch daemonset app -p " + narrowAffinity, "NodeMismatch/NoRestart", "daemon-set-controller"},

		"Deployment rollout":  {deployment, "rollout restart deployment app", "Update/RestartElsewhere", "replicaset-controller"},
		"Recreate":            {with(deployment, "strategy: {type: Recreate}"), "rollout restart deployment app", "Update/RestartElsewhere", "replicaset-controller"},
		"StatefulSet rollout": {statefulSet, "rollout restart statefulset app", "Update/RestartInPlace", "statefulset-controller"},
		"DaemonSet rollout":   {daemonSet, "rollout restart daemonset app", "Update/RestartInPlace", "daemon-set-controller"},

		"Job suspended": {job, `patch job app -p {"spec":{"suspend":true}}`, "Suspension/Unknown", "job-controller"},
		"Job deadline":  {job, `patch job app -p {"spec":{"activeDeadlineSeconds":1}}`, "DeadlineExceeded/NoRestart", "job-controller"},

		"bare pod deleted":        {bare, "delete pod POD", "Deletion/NoRestart", byTheTest},
		"Deployment pod deleted":  {deployment, "delete pod POD", "Deletion/RestartElsewhere", byTheTest},
		"StatefulSet pod deleted": {statefulSet, "delete pod POD", "Deletion/RestartInPlace", byTheTest},
		"DaemonSet pod deleted":   {daemonSet, "delete pod POD", "Deletion/RestartInPlace", byTheTest},
		"Job pod deleted":         {job, "delete pod POD", "Deletion/RestartElsewhere", byTheTest},
		"last try of a Job":       {with(job, "backoffLimit: 0"), "delete pod POD", "Deletion/NoRestart", byTheTest},
		"all pods deleted":        {two(deployment), "delete pods --all", "Deletion/RestartElsewhere", byTheTest},
		"pods by collection":      {two(statefulSet), "delete --raw /api/v1/namespaces/NAMESPACE/pods", "Deletion/RestartInPlace", byTheTest},
		"only the ReplicaSet":     {deployment, "delete replicasets --all", "Deletion/RestartElsewhere", "garbage-collector"},

		"ordinal below start": {statefulSet, `patch statefulset app -p {"spec":{"ordinals":{"start":1}}}`, "Unknown/Unknown", "statefulset-controller"},
	} {
		t.Run(name, func(t *testing.T) {
			e := witnessTest(t)
			pods := tc.workload.start(e)
			args := strings.Fields(strings.NewReplacer("POD", pods[0].Name, "NAMESPACE", e.Namespace).Replace(tc.command))
			if args[0] == "delete" {
				args = append(args, "--wait=false")
			}
			e.Kubectl(args...)
			if args[0] == "scale" {
				pods = []*corev1.Pod{firstToGo(e, pods)}
			}
			for _, pod := range pods {
				expectActor(e, expectTold(e, pod, tc.want).Status.Notice.Actor, tc.actor)
			}
		})
	}
}

const (
	// byTheTest stands for the user that the tests run as.
	byTheTest      = ""
	byTheNamespace = "namespace-controller"
)

func expectActor(e *harness.Env, got, wantSuffix string) {
	e.T.Helper()
	if wantSuffix == byTheTest {
		wantSuffix = e.Kubectl("auth", "whoami", "--output", "jsonpath={.status.userInfo.username}")
	}
	if wantSuffix == byTheNamespace && !e.AtLeast("1.33") && strings.HasSuffix(got, "garbage-collector") {
		return // Before 1.33 a namespace's Deployments may be deleted before its pods.
	}
	if !strings.HasSuffix(got, wantSuffix) {
		e.T.Errorf("the actor is %q, want %s", got, wantSuffix)
	}
}

func TestReasonOfARollback(t *testing.T) {
	e := witnessTest(t)
	first := witnesses{kind: "Deployment"}.start(e)[0]
	e.Kubectl("set", "env", "deployment/app", "VERSION=2")
	e.AwaitGone(first)
	second := e.AwaitPods("app=app", 1)[0]
	e.Kubectl("rollout", "undo", "deployment/app")
	expectTold(e, second, "Update/RestartElsewhere")
}

func TestReasonOfACronJobsNextRun(t *testing.T) {
	e := witnessTest(t)
	pod := witnesses{kind: "CronJob", spec: "concurrencyPolicy: Replace"}.start(e)[0]
	e.Kubectl("patch", "cronjob/app", "-p", `{"spec": {"schedule": "* * * * *"}}`)
	e.Kubectl("annotate", "cronjob/app", "look=now") // A new schedule alone is not looked at before its next time.
	expectTold(e, pod, "Update/RestartElsewhere")
}

func TestReasonOfAPausedDeploymentScaledDown(t *testing.T) {
	e := witnessTest(t)
	pods := witnesses{kind: "Deployment", replicas: 2}.start(e)
	e.Kubectl("rollout", "pause", "deployment/app")
	e.Kubectl("set", "env", "deployment/app", "VERSION=2")
	e.Kubectl("scale", "deployment/app", "--replicas=1")
	expectTold(e, firstToGo(e, pods), "ScaleDown/NoRestart")
}

// A controller makes a pod too many when the API server stores one and dies before it answers.
func TestReasonOfAPodTooMany(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		kind     string
		scaledUp bool
	}{
		"of a Deployment":                    {"Deployment", false},
		"of a Deployment that was scaled up": {"Deployment", true},
		"of a ReplicationController":         {"ReplicationController", false},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Sink()
			e.Policy("witness", cleanupToSink)
			sibling := witnesses{kind: tc.kind}.start(e)[0]
			if tc.scaledUp {
				e.Kubectl("scale", "deployment/app", "--replicas=2")
				e.Kubectl("rollout", "status", "deployment/app")
			}
			extra := podUnder(e, "witness", "extra")
			extra.Labels, extra.OwnerReferences = sibling.Labels, sibling.OwnerReferences
			extra.Spec.SchedulerName = "nobody" // A pod without a node is the first to be removed.
			expectActor(e, expectRecorded(e, createPod(e, extra), "Unknown/Unknown").Status.Notice.Actor, "-controller")
		})
	}
}

func TestReasonOfAJobsLoweredParallelism(t *testing.T) {
	e := witnessTest(t)
	pods := witnesses{kind: "Job", replicas: 2, spec: "parallelism: 2"}.start(e)
	e.Kubectl("patch", "job/app", "-p", `{"spec": {"parallelism": 1}}`)
	expectTold(e, firstToGo(e, pods), "ScaleDown/Unknown")
}

func TestReasonOfAManualDeleteDuringARollout(t *testing.T) {
	e := witnessTest(t)
	pods := witnesses{kind: "Deployment", replicas: 2, spec: "strategy: {rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}"}.start(e)
	// No node takes the new pods, so the rollout stays where it is after the first old one.
	e.Kubectl("patch", "deployment/app", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}}`)
	rolled, left := firstToGo(e, pods), pods[0]
	if left == rolled {
		left = pods[1]
	}
	e.Delete(left)
	expectTold(e, rolled, "Update/RestartElsewhere")
	expectTold(e, left, "Deletion/RestartElsewhere")
}

// stall keeps an object from going until the returned function is called or the test ends.
func stall(e *harness.Env, object client.Object) (release func()) {
	e.T.Helper()
	e.Patch(object, "metadata: {finalizers: [postlude.test/stall]}")
	release = func() {
		e.Must(client.IgnoreNotFound(e.Client.Patch(e.Ctx, object, harness.NoFinalizers)))
	}
	e.T.Cleanup(release)
	return release
}

func TestReasonOfAnOwnerReplacedByItsNamesake(t *testing.T) {
	e := witnessTest(t)
	pod := witnesses{kind: "Deployment"}.start(e)[0]
	replicaSet := &appsv1.ReplicaSet{}
	e.Get(pod.OwnerReferences[0].Name, replicaSet)
	release := stall(e, replicaSet) // Or the pod would go before its new owner has come.
	e.Kubectl("delete", "deployment/app")
	e.Apply(witnesses{kind: "Deployment", program: "command: [/probe, idle]"}.manifest())
	release()
	expectTold(e, pod, "Update/RestartElsewhere")
}

func TestReasonOfAnEvictedPodBeyondReplicas(t *testing.T) {
	e := witnessTest(t)
	pods := witnesses{kind: "StatefulSet", replicas: 3}.start(e)
	stall(e, pods[2]) // The StatefulSet removes pods in order, so it does not get to the next.
	e.Kubectl("scale", "statefulset/app", "--replicas=1")
	e.Evict(pods[1])
	if actor := expectTold(e, pods[1], "ScaleDown/NoRestart").Status.Notice.Actor; actor != "" {
		t.Errorf("the pod was deleted by %s before the eviction came", actor)
	}
}

func TestReasonOfAnOrphan(t *testing.T) {
	e := witnessTest(t)
	pod := witnesses{kind: "StatefulSet"}.start(e)[0]
	e.Kubectl("delete", "statefulset/app", "--cascade=orphan")
	e.Delete(pod)
	expectTold(e, pod, "Deletion/Unknown")
}

func TestReasonUnderAnUnknownOwnerThatIsDeleted(t *testing.T) {
	e := witnessTest(t)
	// To Postlude, a Secret is as foreign and unreadable as an operator's own kind.
	uid := e.Kubectl("create", "secret", "generic", "operator", "--output", "jsonpath={.metadata.uid}")
	owner := "ownerReferences: [{apiVersion: v1, kind: Secret, name: operator, controller: true, uid: " + uid + "}]"
	deleted := witnesses{kind: "Pod", name: "deleted", metadata: owner}.start(e)[0]
	collected := witnesses{kind: "Pod", name: "collected", metadata: owner}.start(e)[0]
	e.Delete(deleted)
	expectTold(e, deleted, "Deletion/Unknown")
	e.Kubectl("delete", "secret", "operator")
	expectTold(e, collected, "OwnerDeletion/Unknown")
}

func TestReasonDecidesWhetherTheIntentionAnnotationCounts(t *testing.T) {
	e := witnessTest(t)
	pods := witnesses{kind: "StatefulSet", replicas: 2}.start(e)
	e.Kubectl("annotate", "pods", "--all", "postlude.dev/intention=NoRestart")
	e.Delete(pods[0])
	expectTold(e, pods[0], "Deletion/NoRestart")
	e.Kubectl("rollout", "restart", "statefulset/app")
	expectTold(e, pods[1], "Update/RestartInPlace")
}
