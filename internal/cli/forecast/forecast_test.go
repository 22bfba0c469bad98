package forecast

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func parse[T any](t *testing.T, text string) *T {
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func brief(actions []Action) []string {
	var lines []string
	for _, a := range actions {
		if a.Skipped != "" {
			a.Limit = "skipped"
		} else if a.Missed != "" {
			a.Limit = "missed"
		}
		for _, need := range a.Needs {
			a.Name += "<" + need.Name
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(a.Name, " ", a.Limit)))
	}
	return lines
}

func TestForPodSharesOutTheGracePeriod(t *testing.T) {
	policy := parse[v1alpha1.TerminationPolicy](t, `
spec:
  containers:
  - name: app
    steps:
    - {name: pause, sleep: 5s}
    - {name: quiet, awaitQuiet: {port: 80}}
    - {name: leave, when: {reasons: [ScaleDown]}, timeout: 5m, exec: {command: [leave]}}
  deferContainers: [{name: upload, container: {image: i, command: [up]}}]
  cleanup: [{name: wipe, job: {}}]`)
	pod := parse[corev1.Pod](t, `
metadata: {labels: {postlude.dev/policy: p}}
spec: {terminationGracePeriodSeconds: 60, containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 2}}}}]}`)
	for reason, want := range map[notice.Reason][]string{
		notice.ReasonScaleDown:         {"pause 5s", "quiet 10s", "leave 40s", "preStop 2s", "stop", "upload 10s", "wipe 5m"},
		notice.ReasonNamespaceDeletion: {"pause 5s", "quiet 10s", "leave skipped", "preStop 2s", "stop", "upload 10s", "wipe missed"},
		notice.ReasonContainerRestart:  {"pause 5s", "quiet skipped", "leave skipped", "preStop 2s", "stop", "upload skipped", "wipe skipped"},
	} {
		got, warnings := ForPod(pod, policy, Notice{Reason: reason})
		if diff := cmp.Diff(want, brief(got.Actions)); diff != "" || len(warnings) > 0 {
			t.Errorf("%s: %s%q", reason, diff, warnings)
		}
	}

	pod.UID = "created-while-postlude-was-down"
	got, warnings := ForPod(pod, policy, Notice{Reason: notice.ReasonScaleDown})
	if diff := cmp.Diff([]string{"leave missed", "preStop 2s", "stop", "wipe 5m"}, brief(got.Actions)); diff != "" || len(warnings) != 1 {
		t.Errorf("a pod with nothing inside it: %s%q", diff, warnings)
	}
}

func TestForPodForeseesMissedWork(t *testing.T) {
	policy := parse[v1alpha1.TerminationPolicy](t, `
spec:
  containers: [{name: app, steps: [{name: leave, when: {reasons: [ScaleDown]}, timeout: 5s, exec: {command: [leave]}}]}]
  cleanup:
  - {name: wipe, when: {reasons: [ScaleDown, OwnerDeletion]}, job: {}}
  - {name: report, needs: [leave], job: {}}
  - {name: regardless, when: {reasons: [ScaleDown]}, needs: [], job: {}}`)
	healthy := []string{"leave 5s", "stop", "wipe<leave 5m", "report<leave 5m", "regardless 5m"}
	missed := func(stop string) []string {
		return []string{"leave missed", stop, "wipe<leave missed", "report<leave missed", "regardless 5m"}
	}
	for name, tc := range map[string]struct {
		pod    string
		reason notice.Reason
		want   []string
	}{
		"all is well":           {"metadata: {}", notice.ReasonScaleDown, healthy},
		"the pod lacks it":      {"metadata: {uid: unprotected}", notice.ReasonScaleDown, missed("stop")},
		"its container is down": {"status: {phase: Running, containerStatuses: [{name: app, state: {waiting: {}}}]}", notice.ReasonScaleDown, missed("stop skipped")},
		"only a named need outlasts its filter": {"metadata: {}", notice.ReasonOwnerDeletion,
			[]string{"leave skipped", "stop", "wipe 5m", "report<leave missed", "regardless skipped"}},
	} {
		got, _ := ForPod(parse[corev1.Pod](t, tc.pod+"\nspec: {containers: [{name: app}]}"), policy, Notice{Reason: tc.reason})
		if diff := cmp.Diff(tc.want, brief(got.Actions)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestForPodSaysWhereAJobRuns(t *testing.T) {
	pod := parse[corev1.Pod](t, "spec: {volumes: [{name: host, hostPath: {path: /data}}, {name: claim, persistentVolumeClaim: {claimName: c}}]}")
	for job, want := range map[string]string{
		"{}":                          "run a Job",
		"{podVolumes: [claim]}":       "run a Job",
		"{placement: SameNode}":       "run a Job on the pod's node",
		"{podVolumes: [claim, host]}": "run a Job on the pod's node",
	} {
		policy := parse[v1alpha1.TerminationPolicy](t, "spec: {cleanup: [{name: wipe, job: "+job+"}]}")
		if got, _ := ForPod(pod, policy, Notice{Reason: notice.ReasonDeletion}); got.Actions[0].Does != want {
			t.Errorf("%s would %q, want %q", job, got.Actions[0].Does, want)
		}
	}
}

func TestForPodShowsNeedsInsideThePod(t *testing.T) {
	policy := parse[v1alpha1.TerminationPolicy](t, `
spec:
  containers:
  - name: app
    steps:
    - {name: flush, when: {reasons: [Update]}, timeout: 5s, exec: {command: [flush]}}
    - {name: leave, needs: [flush], timeout: 5s, exec: {command: [leave]}}
  deferContainers: [{name: upload, needs: [leave], container: {image: i, command: [up]}}]`)
	for reason, want := range map[notice.Reason][]string{
		notice.ReasonUpdate:   {"flush 5s", "leave<flush 5s", "stop", "upload<leave 10s"},
		notice.ReasonEviction: {"flush skipped", "leave<flush missed", "stop", "upload<leave missed"},
	} {
		got, _ := ForPod(parse[corev1.Pod](t, "spec: {containers: [{name: app}]}"), policy, Notice{Reason: reason})
		if diff := cmp.Diff(want, brief(got.Actions)); diff != "" {
			t.Errorf("%s: %s", reason, diff)
		}
	}
}

func TestForTeardownMissesBeforeInAForegroundDelete(t *testing.T) {
	policy := parse[v1alpha1.TeardownPolicy](t, `
spec:
  before: [{name: drain, when: {reasons: [Deletion]}, job: {}}]
  after: [{name: wipe, when: {reasons: [Deletion]}, job: {}}, {name: tell, job: {}}]`)
	for foreground, want := range map[bool][]string{
		false: {"drain 5m", "wipe<drain 5m", "tell 5m"},
		true:  {"drain missed", "wipe<drain missed", "tell 5m"},
	} {
		got := ForTeardown(policy, nil, notice.ReasonDeletion, foreground)
		if diff := cmp.Diff(want, append(brief(got.Before), brief(got.After)...)); diff != "" {
			t.Errorf("foreground %t: %s", foreground, diff)
		}
	}
}

func TestSuppositions(t *testing.T) {
	set := parse[appsv1.StatefulSet](t, "{metadata: {name: db, uid: set}, spec: {replicas: 3}}")
	e := reason.Evidence{
		Pod:    parse[corev1.Pod](t, "{metadata: {name: db-2, uid: pod}, spec: {restartPolicy: Always, containers: [{name: db}]}}"),
		Owners: []reason.Owner{{Owner: v1alpha1.Owner{Kind: "StatefulSet", Name: "db", UID: "set"}, State: reason.Live, Object: set}},
	}
	if got := IfDeleted(e, "set", "ana"); got != (Notice{notice.ReasonOwnerDeletion, notice.IntentionNoRestart, "StatefulSet db was deleted by ana"}) {
		t.Errorf("deleting the owner: %+v", got)
	}
	if got := IfDeleted(e, "pod", "ana"); got.Reason != notice.ReasonDeletion || got.Intention != notice.IntentionRestartInPlace {
		t.Errorf("deleting the pod: %+v", got)
	}
	for reason, want := range map[notice.Reason]notice.Intention{
		notice.ReasonUpdate: notice.IntentionRestartInPlace, notice.ReasonEviction: notice.IntentionRestartElsewhere,
		notice.ReasonScaleDown: notice.IntentionNoRestart, notice.ReasonOwnerDeletion: notice.IntentionNoRestart,
		notice.ReasonNodeMismatch: "", notice.ReasonSuspension: "", notice.ReasonCompletion: "",
	} {
		if got, err := IfEndedFor(e, reason); got.Intention != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %+v and %v, want %q", reason, got, err, want)
		}
	}
}

func TestAWaitForQuietIsDescribedAsItWillRun(t *testing.T) {
	for want, await := range map[string]plan.AwaitQuiet{
		"every port that the pod serves has been quiet for 1s":      {Connections: plan.ConnectionsIdle},
		"port web has been quiet for 1s and has no open connection": {PortName: "web", Connections: plan.ConnectionsClosed},
		"port 80 has had no new connection for 1s":                  {Port: 80},
	} {
		await.Period = time.Second
		if got := quietDoes(await); got != "wait until "+want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyWhatTheKubeletStopsRunsItsSteps(t *testing.T) {
	policy := parse[v1alpha1.TerminationPolicy](t, `
spec:
  containers: [{name: app, steps: [{name: flush, sleep: 1s}]}, {name: proxy, steps: [{name: drain, sleep: 1s}]}]
  deferContainers: [{name: upload, container: {image: i, command: [up]}}]
  cleanup: [{name: tell, job: {}}]`)
	pod := parse[corev1.Pod](t, "spec: {restartPolicy: Never, initContainers: [{name: proxy, restartPolicy: Always}], containers: [{name: app}]}")
	exited := []string{"drain 1s", "stop", "flush skipped", "stop skipped", "upload 10s", "tell 5m"}
	for why, want := range map[notice.Reason][]string{
		notice.ReasonFailure:    exited,
		notice.ReasonCompletion: exited,
		notice.ReasonNodeLost:   {"drain skipped", "stop skipped", "flush skipped", "stop skipped", "upload skipped", "tell 5m"},
	} {
		got, _ := ForPod(pod, policy, Notice{Reason: why})
		if diff := cmp.Diff(want, brief(got.Actions)); diff != "" {
			t.Errorf("%s: %s", why, diff)
		}
	}
}
