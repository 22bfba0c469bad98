//go:build e2e

package e2e

import (
	"testing"

	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/upgrade"
)

func TestGoingBackToTheLastReleaseLosesNoCall(t *testing.T) {
	e := harness.Exclusive(t)
	last, system := upgrade.LastRelease(e), e.In(harness.SystemNamespace)
	e.Policy("witness", witnessPolicy)
	onLastRelease := false
	switchRelease := func(helmArgs ...string) {
		replaced := e.ControllerPods()
		system.Helm(helmArgs...)
		onLastRelease = !onLastRelease
		for _, pod := range replaced {
			e.AwaitGone(pod)
		}
		e.AwaitController()
	}
	t.Cleanup(func() {
		if onLastRelease {
			switchRelease("rollback", releaseName)
		}
	})

	stop := keepAdmitting(e)
	switchRelease("upgrade", releaseName, last.Chart, "--reset-values", "--set", `nodeSelector.kubernetes\.io/hostname=node1`)
	switchRelease("rollback", releaseName)
	stop()

	// With no replica to put the plain paths back, the manual's recipe is needed.
	e.StopController()
	e.Kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", releaseName)
	switchRelease("rollback", releaseName, "--force-conflicts")
	if !harness.IsInjected(createUnscheduled(e, "witness", "app")) {
		t.Error("after a rollback in an outage, a pod was admitted without its policy")
	}
}
