package upgrade

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// NoPodSlipsPast leaves no moment of an upgrade without a dry run against each webhook that admits new objects.
func NoPodSlipsPast(e *harness.Env, next func()) {
	e.Policy("p", "containers: [{name: app, steps: [{name: wait, sleep: 1s}]}]")
	createPod := func(required string) func() error {
		return func() error {
			pod := unscheduledPod(e, "trial")
			pod.Labels[v1alpha1.LabelRequired] = required
			if err := e.Client.Create(e.Ctx, pod, client.DryRunAll); err != nil || harness.IsInjected(pod) {
				return err
			}
			return errors.New("it was admitted without its policy")
		}
	}
	defer repeat(e, "creating a pod", 50*time.Millisecond, createPod("false"))()
	defer repeat(e, "creating a pod that requires its policy", 100*time.Millisecond, createPod("true"))()
	defer repeat(e, "creating a policy", 200*time.Millisecond, func() error {
		return e.Client.Create(e.Ctx, &v1alpha1.TerminationPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "trial"}}, client.DryRunAll)
	})()
	next()
}

// NoDeletionSlipsPast creates and deletes pods throughout. Only one whose delete reached the webhook is told Deletion.
func NoDeletionSlipsPast(e *harness.Env, next func()) {
	s := e.Sink()
	e.Policy("p", "cleanup: ["+call("cleanup")+"]")
	var pods []*corev1.Pod
	stop := repeat(e, "creating and deleting a pod", 200*time.Millisecond, func() error {
		pod := unscheduledPod(e, fmt.Sprint("brief-", len(pods)))
		if err := e.Client.Create(e.Ctx, pod); err != nil {
			return err
		}
		pods = append(pods, pod)
		return e.Client.Delete(e.Ctx, pod)
	})
	defer stop()
	next()
	stop()
	for _, pod := range pods {
		e.AwaitGone(pod)
	}
	told := map[string]string{}
	for _, request := range s.Requests("/cleanup") {
		told[request.Header.Get(notice.HeaderID)] = request.Header.Get(notice.HeaderReason)
	}
	for _, pod := range pods {
		if reason := told[string(pod.UID)]; reason != "Deletion" {
			e.T.Errorf("the cleanup of %s, one of %d, was told %q", pod.Name, len(pods), reason)
		}
	}
}

// lastTries follow a stop, since the API server takes a moment to act on the last change to a webhook.
const lastTries = 10

// repeat calls try at every interval until it is stopped, and fails the test if any call has failed.
func repeat(e *harness.Env, what string, interval time.Duration, try func() error) (stop func()) {
	ctx, cancel := context.WithCancel(e.Ctx)
	var running sync.WaitGroup
	running.Go(func() {
		var failures []error
		tries, left := 0, lastTries
		for pace := time.Tick(interval); left > 0; <-pace {
			if tries++; ctx.Err() != nil {
				left--
			}
			if err := try(); err != nil {
				failures = append(failures, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
			}
		}
		e.T.Logf("%s: %d of %d tries failed", what, len(failures), tries)
		if len(failures) > 0 {
			e.T.Errorf("%s failed first %v\nand last %v", what, failures[0], failures[len(failures)-1])
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
