package podrecord

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func TestTheApplicationIsNotBlamedForTheAgent(t *testing.T) {
	failed := func(container string, second int) []corev1.Event {
		return []corev1.Event{{
			Reason: "FailedPreStopHook", LastTimestamp: metav1.Time{Time: at(second)},
			InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{" + container + "}"},
		}}
	}
	for name, c := range map[string]struct {
		reported                 plan.Report
		events                   []corev1.Event
		why                      string
		killed                   bool
		want, message, diagnosis string
	}{
		"a hook that failed without a word": {events: failed("app", 0), want: "Unknown Unknown Failed", message: "could not be executed"},
		"and a kill after it":               {events: failed("app", 0), killed: true, want: "Unknown Unknown Failed", diagnosis: "the preStop hook was lost"},
		"and no memory left":                {events: failed("app", 0), why: "OOMKilled", want: "Unknown Unknown Failed", message: "starting the agent may have taken"},
		"another container's hook":          {events: failed("my-app", 0), want: "Unknown Unknown"},
		"the hook of an earlier run":        {events: failed("app", -100), want: "Unknown Unknown"},
		"a hook that failed after a report": {events: failed("app", 0), reported: report(plan.Succeeded, plan.Running), want: "Succeeded Succeeded"},
		"a kill with no word and no event":  {killed: true, want: "Unknown Unknown", diagnosis: "nothing shows that it was asked"},
		"a kill in the middle of a step":    {killed: true, reported: report(plan.Running, plan.Pending), want: "Unknown Unknown", diagnosis: "nothing shows that it was asked"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := runningPod(t)
			deleteWith(pod, 30)
			rec := begin(pod, "", notice.ReasonDeletion)
			Apply(rec, c.reported, began)
			if exit(pod, 0, c.why, 2); c.killed {
				exit(pod, 137, c.why, 32)
			}
			pod.Status.ContainerStatuses[0].State.Terminated.StartedAt = metav1.Time{Time: at(-50)}
			if silent := c.reported.Container == ""; MayHaveLostAHook(rec, pod) != silent {
				t.Errorf("the events are asked for: %t", !silent)
			}
			AwaitStop(rec, Observation{Pod: pod, Events: c.events, Now: at(40)})
			last, diagnosis := rec.Status.Actions[len(rec.Status.Actions)-1], rec.Status.Containers[0].Diagnosis
			if results(rec) != c.want || !strings.Contains(last.Message, c.message) || !strings.HasPrefix(diagnosis, c.diagnosis) || (diagnosis != "") != c.killed {
				t.Errorf("got %q, the message %q and the diagnosis %q", results(rec), last.Message, diagnosis)
			}
		})
	}
}

func TestAStepThatRanIsNeverSkipped(t *testing.T) {
	pod := runningPod(t)
	deleteWith(pod, 30)
	rec := begin(pod, "", notice.ReasonDeletion)
	ran := report(plan.Succeeded, plan.Pending)
	ran.Results[0].StartedAt = began
	Apply(rec, ran, began)
	Apply(rec, report(plan.Skipped, plan.Succeeded), began)
	if got := results(rec); got != "Succeeded Succeeded" {
		t.Errorf("got %q", got)
	}
}

func TestAHookWithNothingToDoIsNotLost(t *testing.T) {
	pod := runningPod(t)
	onlyOnUpdate := plan.Step{Name: "drain", When: &plan.When{Reasons: []notice.Reason{notice.ReasonUpdate}}}
	encoded, err := plan.Plan{Version: plan.Version, Container: "app", Endpoint: &plan.Endpoint{}, Steps: []plan.Step{onlyOnUpdate}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	pod.Spec.Containers[0].Env[0].Value = encoded
	deleteWith(pod, 30)
	rec := begin(pod, "", notice.ReasonScaleDown)
	exit(pod, 0, "", 2)
	failed := corev1.Event{Reason: "FailedPreStopHook", LastTimestamp: metav1.Time{Time: at(1)}, InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{app}"}}
	AwaitStop(rec, Observation{Pod: pod, Events: []corev1.Event{failed}, Now: at(40)})
	if got := results(rec); got != "Unknown" {
		t.Errorf("got %q", got)
	}
}

func TestAnAgentThatGaveWayIsKnownByTheTerminationMessage(t *testing.T) {
	for name, c := range map[string]struct {
		message  string
		reported plan.Report
		want     string
	}{
		"the agent's":             {message: plan.GaveWayPrefix + "no memory\nbye", want: "Skipped Failed"},
		"the application's":       {message: "no memory", want: "Unknown Unknown"},
		"a report that came late": {message: plan.GaveWayPrefix + "no memory", reported: report(plan.Missed, plan.Failed), want: "Missed Failed"},
	} {
		pod := runningPod(t)
		deleteWith(pod, 30)
		rec := begin(pod, "", notice.ReasonDeletion)
		Apply(rec, c.reported, began)
		exit(pod, 0, "", 2)
		pod.Status.ContainerStatuses[0].State.Terminated.Message = c.message
		AwaitStop(rec, Observation{Pod: pod, Now: at(3)})
		if step := rec.Status.Actions[0]; results(rec) != c.want || (step.Result == "Skipped" && step.Message != "no memory") {
			t.Errorf("%s: got %q and the message %q", name, results(rec), step.Message)
		}
	}
}
