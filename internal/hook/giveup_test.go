package hook

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
)

// runningHook has a hook whose pod runs on the node "n".
func runningHook(t *testing.T, hook string) *world {
	w := newWorld(t, hook, node("n"))
	w.run.Nodes = []string{"n"}
	w.reconcile()
	job := w.jobs()[0]
	if grace := job.Spec.Template.Spec.TerminationGracePeriodSeconds; grace == nil || *grace != 1 {
		t.Error("the hook's pod would not be killed at once")
	}
	w.addPod(&job, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	return w
}

func TestAStageIsDoneOnlyOnceAHookThatWasGivenUpHasStopped(t *testing.T) {
	timeOut := func(w *world) { w.pass(time.Hour) }
	for name, c := range map[string]struct {
		hook   string
		giveUp func(*world)
		want   string
	}{
		"at its timeout":          {jobHook(""), timeOut, "TimedOut"},
		"on each node":            {"[{name: h, job: {placement: EachNode, " + anyTemplate + "}}]", timeOut, "TimedOut"},
		"when its notice changes": {jobHook(guard), func(w *world) { w.run.Notice.Reason = notice.ReasonUpdate }, "Cancelled"},
	} {
		t.Run(name, func(t *testing.T) {
			w := runningHook(t, c.hook)
			c.giveUp(w)
			for range 3 {
				if w.reconcile().Done {
					t.Fatal("the stage is done while the hook's pod runs")
				}
				w.collect(false)
				w.restart()
			}
			if w.collect(true); !w.reconcile().Done || len(w.jobs()) > 0 {
				t.Error("the stage is not done, or the Job is left")
			}
			w.expectResults(c.want)
		})
	}
}

func TestAHookThatIsGivenUpAsItStartsIsAwaited(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"its pod is bound as it is deleted": func(w *world) {
			w.must(w.client.Create(w.t.Context(), podOf(&w.jobs()[0])))
			w.bindOnDelete = true
			w.reconcile()
			w.collect(false)
		},
		"a Job controller that lags makes its pod": func(w *world) {
			job := w.jobs()[0]
			if w.reconcile(); w.reconcile().Done {
				w.t.Fatal("the stage is done before Kubernetes' controllers have seen the Job's deletion")
			}
			w.addPod(&job, corev1.PodPending, corev1.ContainerState{})
			w.collect(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, jobHook(""), node("n"))
			w.reconcile()
			w.pass(time.Hour)
			if arrange(w); w.reconcile().Done {
				t.Fatal("the stage is done while a kubelet may start the hook's pod")
			}
			if w.collect(true); !w.reconcile().Done || len(w.jobs()) > 0 {
				t.Error("the stage is not done, or the Job is left")
			}
		})
	}
}

func TestNoAttemptStartsBesideTheLastOnesPod(t *testing.T) {
	w := runningHook(t, jobHook(""))
	job := w.jobs()[0]
	job.Status = batchv1.JobStatus{Failed: 1} // A Job counts a terminating pod as failed.
	w.must(w.client.Status().Update(t.Context(), &job))
	w.reconcile()
	w.collect(false)
	w.pass(time.Minute)
	if w.reconcile(); len(w.created) != 1 {
		t.Fatalf("the Jobs are %v", w.created)
	}
	w.collect(true)
	w.reconcile()
	w.expect(v1alpha1.ResultRunning, 2, "")
}

func TestAReleasedHookIsAwaitedUntilItsNodeIsOutOfReach(t *testing.T) {
	w := runningHook(t, leaveAndWipe("", ""))
	stopped := func() bool {
		rec := w.stored()
		Skip(rec, w.run.Stage, w.run.Hooks, "released", w.clock.Now())
		progress, err := w.runner.AwaitStopped(t.Context(), rec)
		w.must(err)
		w.must(w.client.Update(t.Context(), rec))
		w.must(w.runner.Sweep(t.Context(), rec))
		w.collect(false)
		return progress.Done
	}
	if first, second := stopped(), stopped(); first || second {
		t.Fatal("the hook counts as stopped while its pod runs")
	}
	lost := node("n")
	w.must(w.client.Delete(t.Context(), lost))
	if !stopped() {
		t.Error("a deleted node is waited for")
	}
	w.expectResults("Cancelled Skipped")
}

func TestHooksThatAreOwedAndCannotRunAreMissed(t *testing.T) {
	w := newWorld(t, leaveAndWipe("when: {reasons: [ScaleDown]}", "onFailure: Hold"))
	rec := w.stored()
	Miss(rec, w.run.Stage, w.run.Hooks, "the pods went first", w.clock.Now())
	w.must(w.client.Create(t.Context(), rec))
	w.expectResults("Skipped Missed")
	if !w.reconcile().Done {
		t.Error("a hook that no retry could run holds the subject")
	}
}
