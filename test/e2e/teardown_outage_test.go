//go:build e2e

package e2e

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// gatedHook is a Job that calls the sink's /NAME once, and ends when /NAME-gate answers 200.
func gatedHook(name string) string {
	return shellHook(name, fmt.Sprintf("wget -qO- http://sink/%s; until wget -qO- http://sink/%[1]s-gate; do sleep 0.5; done", name))
}

// killedDuring has the controller killed in one stage, and expects each hook to have run once.
func killedDuring(stage string) harness.Scenario {
	return func(e *harness.Env, next func()) {
		s := e.Sink()
		s.Script("/"+stage+"-gate", sink.Answer{Status: 503})
		web, pod := startWeb(e, lingeringServer)
		teardownInForce(e, "web", targetWeb+fmt.Sprintf("before: [%s]\nafter: [%s]", gatedHook("before"), gatedHook("after")))
		if stage != "pods" {
			letGo(e, pod)
		}
		e.Kubectl("delete", "deployment", "web", "--wait=false")
		if stage == "pods" {
			awaitTerminating(e, pod)
		} else {
			s.Await("/"+stage, 1)
		}
		next()
		if s.Script("/"+stage+"-gate", sink.Answer{}); stage == "pods" {
			letGo(e, pod)
		}
		next()
		e.AwaitGone(web)
		if record := e.AwaitRecord(web); record.Status.Phase != v1alpha1.PhaseSucceeded {
			e.T.Errorf("the record is %s", record.Status.Phase)
		}
		expectCalls(e, s, "/before", 1)
		expectCalls(e, s, "/after", 1)
		awaitNoHookJobs(e)
	}
}

func teardownOutages() map[string]harness.Scenario {
	return map[string]harness.Scenario{
		"killed during before":       killedDuring("before"),
		"killed while the pods stop": killedDuring("pods"),
		"killed during after":        killedDuring("after"),
		"an orphan delete goes unseen": func(e *harness.Env, next func()) {
			p := newNetPlugin(e, harness.MainNodes())
			set := p.install()
			pods := e.Pods("app=" + p.name)
			next()
			e.Kubectl("delete", "daemonset", p.name, "--cascade=orphan", "--wait=false")
			awaitFinalizer(e, set, "orphan", false)
			next()
			e.AwaitGone(set)
			expectSkippedFor(e, e.AwaitRecord(set), "uninstall", "orphan")
			expectUntouched(e, pods)
			p.expectInstalled("after the orphan delete", p.nodes...)
		},
		"a Deployment's orphan delete goes unseen": func(e *harness.Env, next func()) {
			web, pod := startWeb(e, promptServer)
			teardownInForce(e, "web", targetWeb+"after: ["+sinkHook("after")+"]")
			next()
			e.Kubectl("delete", "deployment", "web", "--cascade=orphan", "--wait=false")
			awaitFinalizer(e, web, "orphan", false)
			next()
			expectSkippedFor(e, e.AwaitRecord(web), "after", "orphan")
			expectUntouched(e, []*corev1.Pod{pod})
		},
		"the pods and the policy go unseen": func(e *harness.Env, next func()) {
			p := newNetPlugin(e, harness.MainNodes())
			set := p.install()
			next()
			e.Kubectl("delete", "--filename", manifestFile(e, p.manifest()), "--cascade=foreground", "--wait=false")
			awaitFinalizer(e, set, "foregroundDeletion", false)
			next()
			e.AwaitGone(set)
			p.expectUninstalled(p.nodes...)
		},
		"a policy is forced away": func(e *harness.Env, next func()) {
			e.Kubectl("create", "cronjob", "nightly", "--image", harness.ImageBusybox, "--schedule", "0 0 29 2 *")
			policy := teardownInForce(e, "p", "target: {apiVersion: batch/v1, kind: CronJob, name: nightly}")
			next()
			e.Delete(policy)
			e.Patch(policy, "metadata: {finalizers: null}")
			next()
			awaitFinalizer(e, &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}, v1alpha1.FinalizerTeardown, false)
		},
	}
}
