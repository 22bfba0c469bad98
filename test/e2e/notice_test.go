//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

const awkwardMessage = "\"double\" 'single' $(HOME) $HOME `id` 100% a+b\nsecond line: größer 終わり"

// everyRoutePolicy has the notice printed from the environment and the file, and echoed from the headers.
const everyRoutePolicy = `
containers:
- name: app
  steps:
  - {name: tell, exec: {command: [/probe, notice]}}
  - {name: call, http: {port: web, path: /quit, reasonHeader: X-Why, httpHeaders: [{name: X-Own, value: mine}]}}
`

func serving(port int) string {
	return fmt.Sprintf(`command: [/probe, serve, ":%d"], ports: [{name: web, containerPort: %[1]d}], readinessProbe: {tcpSocket: {port: web}, periodSeconds: 1}`, port)
}

// echoedHeaders reads the answer of `probe serve` from an action's output.
func echoedHeaders(e *harness.Env, record *v1alpha1.Termination, action string) map[string]string {
	e.T.Helper()
	output := e.ExpectAction(record, action, v1alpha1.ResultSucceeded).Output
	var headers map[string]string
	if err := json.Unmarshal([]byte(output), &headers); err != nil {
		e.T.Fatalf("the output of %s is %q: %v", action, output, err)
	}
	for name, value := range headers {
		var err error
		headers[name], err = url.PathUnescape(value)
		e.Must(err)
	}
	return headers
}

func TestNoticeArrivesWholeByEveryRoute(t *testing.T) {
	t.Parallel()
	for name, workload := range map[string]witnesses{
		"no shell, read-only root, any user": {
			program: serving(8080) + ", securityContext: {readOnlyRootFilesystem: true, runAsUser: 12345, runAsGroup: 54321, capabilities: {drop: [ALL]}}",
			pod:     "automountServiceAccountToken: false, enableServiceLinks: false",
		},
		"host network": {program: serving(18080), pod: "hostNetwork: true"},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			e.Policy("witness", everyRoutePolicy)
			workload.kind, workload.pod = "Pod", workload.pod+", terminationGracePeriodSeconds: 60"
			pod := workload.start(e)[0]
			e.Kubectl("annotate", "pod", pod.Name, v1alpha1.AnnotationMessage+"="+awkwardMessage)
			deleted := time.Now()
			e.Delete(pod)

			record := expectTold(e, pod, "Deletion/NoRestart")
			told, headers, recorded := testimonyIn(e, record), echoedHeaders(e, record, "call"), record.Status.Notice
			expectActor(e, recorded.Actor, byTheTest)
			want := []string{"Deletion", "NoRestart", awkwardMessage, recorded.Actor, recorded.ID, "Pod", e.Namespace, pod.Name, pod.Spec.NodeName}
			env, file := told.Env, told.File
			for route, got := range map[string][]string{
				"environment": {env["KUBE_DELETE_REASON"], env["KUBE_DELETE_INTENTION"], env["KUBE_DELETE_MESSAGE"], env["KUBE_DELETE_ACTOR"],
					env["KUBE_DELETE_ID"], env["KUBE_DELETE_KIND"], env["KUBE_DELETE_NAMESPACE"], env["KUBE_DELETE_NAME"], env["KUBE_DELETE_NODE"]},
				"file": {string(file.Reason), string(file.Intention), file.Message, file.Actor, file.ID, file.Kind, file.Namespace, file.Name, file.Node},
				"headers": {headers["Kube-Delete-Reason"], headers["Kube-Delete-Intention"], headers["Kube-Delete-Message"], headers["Kube-Delete-Actor"],
					headers["Kube-Delete-Id"], headers["Kube-Delete-Kind"], headers["Kube-Delete-Namespace"], headers["Kube-Delete-Name"], headers["Kube-Delete-Node"]},
			} {
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("the notice in the %s (-want +got):\n%s", route, diff)
				}
			}
			if recorded.Message != awkwardMessage || recorded.ID == "" {
				t.Errorf("the record's notice is %+v", recorded)
			}
			if headers["X-Why"] != "Deletion" || headers["X-Own"] != "mine" {
				t.Errorf("reasonHeader or httpHeaders are missing from %v", headers)
			}
			if file.Labels["app"] != "app" {
				t.Errorf("the file has the labels %v", file.Labels)
			}
			// Steps end at the default reserve, 5 s, before the grace period does.
			deadline, err := time.Parse(time.RFC3339, env[notice.EnvDeadline])
			if began := e.Action(record, "tell").StartedAt; err != nil || deadline.Before(deleted.Add(53*time.Second)) || deadline.After(began.Add(55*time.Second)) {
				t.Errorf("the step's deadline is %q, for a delete at %s and a start at %s", env[notice.EnvDeadline], deleted, began)
			}
		})
	}
}

func TestNoticeCarriesTheMessageOfADeletedOwner(t *testing.T) {
	t.Parallel()
	for _, cascade := range []string{"background", "foreground"} {
		t.Run(cascade, func(t *testing.T) {
			e := witnessTest(t)
			pod := witnesses{kind: "Deployment"}.start(e)[0]
			e.Kubectl("annotate", "deployment/app", v1alpha1.AnnotationMessage+"="+awkwardMessage)
			e.Kubectl("delete", "deployment/app", "--wait=false", "--cascade="+cascade)
			if got := testimonyIn(e, expectTold(e, pod, "OwnerDeletion/NoRestart")).Env[notice.EnvMessage]; got != awkwardMessage {
				t.Errorf("the message is %q", got)
			}
		})
	}
}

func TestNoticeFollowsTheGracePeriodOfTheDelete(t *testing.T) {
	e := witnessTest(t)
	pod := witnesses{kind: "Pod", pod: "terminationGracePeriodSeconds: 600"}.start(e)[0]
	e.Kubectl("delete", "pod", pod.Name, "--grace-period=20")
	latest := time.Now().Add(20 * time.Second)
	record := e.AwaitRecord(pod)
	if deadline := testimonyIn(e, record).File.Deadline; deadline.After(latest) {
		t.Errorf("the deadline is %s, but the grace period ends by %s", deadline, latest)
	}
	if grace := record.Status.GracePeriod; grace == nil || grace.Requested.Or(0) != 10*time.Minute || grace.Effective.Or(0) != 20*time.Second {
		t.Errorf("the record's grace period is %+v", grace)
	}
}

func TestNoticeIsThereForTheApplicationsOwnHandler(t *testing.T) {
	e := harness.New(t)
	receiver := e.Sink()
	e.Policy("witness", "containers: [{name: app}]")
	witnesses{kind: "StatefulSet", program: fmt.Sprintf("command: [/probe, on-term, %q]", receiver.URL("/term"))}.start(e)
	e.Kubectl("scale", "statefulset/app", "--replicas=0")
	if file := readTestimony(e, receiver.Await("/term", 1)[0].Body).File; verdictOf(file.Reason, file.Intention) != "ScaleToZero/NoRestart" {
		t.Errorf("on SIGTERM the file held %+v", file)
	}
}

func TestOwnPreStopHookRunsAfterTheStepsWithTheNotice(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		hook  string
		check func(e *harness.Env, record *v1alpha1.Termination, hook v1alpha1.Action)
	}{
		"exec": {"exec: {command: [/probe, notice]}", func(e *harness.Env, _ *v1alpha1.Termination, hook v1alpha1.Action) {
			readTestimony(e, hook.Output).expect(e, "Deletion/NoRestart")
		}},
		"httpGet": {"httpGet: {port: web, path: /quit, httpHeaders: [{name: X-Own, value: mine}]}", func(e *harness.Env, record *v1alpha1.Termination, _ v1alpha1.Action) {
			if headers := echoedHeaders(e, record, "preStop"); headers[notice.HeaderReason] != "Deletion" || headers["X-Own"] != "mine" {
				e.T.Errorf("the hook sent %v", headers)
			}
		}},
		"sleep": {"sleep: {seconds: 2}", func(e *harness.Env, _ *v1alpha1.Termination, hook v1alpha1.Action) {
			if took := duration(hook); took < 2*time.Second {
				e.T.Errorf("the hook slept for %s", took)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := witnessTest(t)
			pod := witnesses{kind: "Pod", program: serving(8080) + ", lifecycle: {preStop: {" + tc.hook + "}}"}.start(e)[0]
			e.Delete(pod)
			record := expectTold(e, pod, "Deletion/NoRestart")
			hook := e.ExpectAction(record, "preStop", v1alpha1.ResultSucceeded)
			if hook.StartedAt.Before(e.Action(record, "tell").FinishedAt) {
				t.Error("the container's own hook began before the step had ended")
			}
			tc.check(e, record, hook)
		})
	}
}

// duration is how long an action took, or 0 if the record does not say.
func duration(action v1alpha1.Action) time.Duration {
	if action.StartedAt == nil || action.FinishedAt == nil {
		return 0
	}
	return action.FinishedAt.Sub(action.StartedAt.Time)
}
