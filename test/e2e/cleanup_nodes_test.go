//go:build e2e

package e2e

import (
	"errors"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

func TestCleanupWaitsUntilALostNodeIsOutOfService(t *testing.T) {
	testCleanupOnALostNode(t, takeOutOfService)
}

func TestCleanupWaitsUntilALostNodeIsDeleted(t *testing.T) {
	testCleanupOnALostNode(t, (*harness.Env).DeleteNode)
}

func testCleanupOnALostNode(t *testing.T, lose func(e *harness.Env, node string)) {
	e := harness.New(t)
	node := e.SpareNode()
	cleanupPolicy(e, onSameNode(shellHook("here", "true")), noticeHook)
	pod := startBarePod(e, "app", pinnedTo(node)+", terminationGracePeriodSeconds: 1")
	forced := startBarePod(e, "forced", pinnedTo(node)+", terminationGracePeriodSeconds: 1")
	e.Cut(node)
	e.Delete(pod)

	// A force delete is a person's word that the pod is gone.
	e.Policy("witness", "cleanup: ["+noticeHook+"]")
	e.Delete(forced, client.GracePeriodSeconds(0))
	expectStopConfirmed(e, expectTold(e, forced, "Deletion/NoRestart"), false)

	e.AwaitNode(node, false)
	e.Consistently("nothing to run for a pod that may be alive", 2*time.Second, func() error {
		if record := e.Records(pod)[0]; record.Status.Phase != v1alpha1.PhaseStopping || len(record.Status.Actions) > 0 {
			return errors.New("the record is " + string(record.Status.Phase))
		}
		return nil
	})

	lose(e, node)
	record := expectTold(e, pod, "Deletion/NoRestart")
	expectStopConfirmed(e, record, false)
	expectOutcome(e, record, "here", v1alpha1.ResultMissed, node)
	awaitNoHookJobs(e)
}

func TestCleanupLetsADrainFinish(t *testing.T) {
	e := harness.New(t)
	node := e.SpareNode()
	cleanupPolicy(e, onSameNode(noticeHook))
	pod := witnesses{kind: "Deployment", pod: pinnedTo(node)}.start(e)[0]
	e.Drain(node)
	// The drain has waited for the pod, and so for its cleanup on the cordoned node.
	record := &e.Records(pod)[0]
	if action := e.ExpectAction(record, "tell", v1alpha1.ResultSucceeded); action.NodeName != node {
		t.Errorf("the hook ran on %q", action.NodeName)
	}
	testimonyIn(e, record).expect(e, "Eviction/RestartElsewhere")
	expectStopConfirmed(e, record, true)
}
