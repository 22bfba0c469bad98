//go:build e2e

package e2e

import (
	"fmt"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// valuesWithoutGizmo returns a file with the tests' values, less that kind.
func valuesWithoutGizmo(e *harness.Env) string {
	return manifestFile(e, e.ReadFile("test/e2e/testdata/values.yaml", "- {group: postlude.test, kind: Gizmo, resource: gizmos}\n", ""))
}

// freedByAnUpgradeWithoutGizmo is for an upgrade to [valuesWithoutGizmo].
func freedByAnUpgradeWithoutGizmo(e *harness.Env, next func()) {
	s := e.Sink()
	s.Script("/after", sink.Answer{Status: 202, Header: map[string]string{"Retry-After": "1"}})
	serveKind(e, "Gizmo", "v1")
	living, deleted := applyCustom(e, "v1", "Gizmo", "living"), applyCustom(e, "v1", "Gizmo", "deleted")
	teardownInForce(e, "gizmos", customTarget("Gizmo")+"after: ["+sinkHook("after")+"]")
	e.Delete(deleted)
	s.Await("/after", 1)
	next()
	awaitFinalizer(e, living, v1alpha1.FinalizerTeardown, false)
	s.Script("/after", sink.Answer{})
	e.ExpectAction(e.AwaitRecord(deleted), "after", v1alpha1.ResultSucceeded)
	e.AwaitGone(deleted)
	e.Eventually("the rights on the kind to be dropped", func() error {
		const controller = "system:serviceaccount:" + harness.SystemNamespace + ":postlude"
		if right := "patch gizmos.postlude.test"; hasRight(e, controller, right) {
			return fmt.Errorf("the controller may still %s", right)
		}
		return nil
	})
}
