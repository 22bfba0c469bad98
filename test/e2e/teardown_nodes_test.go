//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
)

// Cilium had to choose between safe upgrades and a clean uninstall.
func TestTeardownUninstallsOnDeletionOnly(t *testing.T) {
	e := harness.New(t)
	p := newNetPlugin(e, harness.MainNodes())
	set := p.install()
	pods := func() []*corev1.Pod { return e.AwaitPods("app="+p.name, len(p.nodes)) }

	e.Kubectl("rollout", "restart", "daemonset", p.name)
	e.Kubectl("rollout", "status", "daemonset", p.name)
	deleted, evicted := pods()[0], pods()[1]
	e.Delete(deleted)
	e.Evict(evicted)
	e.AwaitGone(deleted)
	e.AwaitGone(evicted)
	survivors := pods()
	p.expectInstalled("after a rollout, a pod's deletion and an eviction", p.nodes...)
	if records := e.Records(set); len(records) > 0 {
		t.Errorf("the living DaemonSet has %d records", len(records))
	}

	e.Kubectl("delete", "daemonset", p.name, "--cascade=orphan")
	expectSkippedFor(e, e.AwaitRecord(set), "uninstall", "orphan")
	expectUntouched(e, survivors)

	set = p.install()
	e.Kubectl("annotate", "daemonset", p.name, v1alpha1.AnnotationSkip+"=true")
	e.Kubectl("delete", "daemonset", p.name)
	expectSkippedFor(e, e.AwaitRecord(set), "uninstall", v1alpha1.AnnotationSkip)
	for _, pod := range survivors {
		e.AwaitGone(pod)
	}

	set = p.install()
	e.Kubectl("annotate", "daemonset", p.name, v1alpha1.AnnotationMessage+"=back to $(the) old one")
	e.Kubectl("delete", "daemonset", p.name)
	p.expectUninstalled(p.nodes...)
	record := e.AwaitRecord(set)
	if n := record.Status.Notice; n.Reason != "Deletion" || n.Intention != "NoRestart" || n.Actor == "" || n.Message != "back to $(the) old one" {
		t.Errorf("the notice is %+v", n)
	}
	for _, node := range p.nodes {
		if a := actionOnNode(e, record, node); a.Result != v1alpha1.ResultSucceeded || !strings.HasSuffix(a.Output, "from "+node+"\n") {
			t.Errorf("on %s the hook is %s with the output %q", node, a.Result, a.Output)
		}
	}
	awaitNoHookJobs(e)
}

func expectSkippedFor(e *harness.Env, record *v1alpha1.Termination, hook, cause string) {
	e.T.Helper()
	if a := e.ExpectAction(record, hook, v1alpha1.ResultSkipped); !strings.Contains(a.Message, cause) {
		e.T.Errorf("hook %s was skipped with %q, which does not name %q", hook, a.Message, cause)
	}
}

func expectUntouched(e *harness.Env, pods []*corev1.Pod) {
	e.T.Helper()
	for _, pod := range pods {
		if now := e.Pod(pod.Name); now.UID != pod.UID || now.DeletionTimestamp != nil {
			e.T.Errorf("pod %s was deleted", pod.Name)
		}
	}
}

func awaitNoHookJobs(e *harness.Env) {
	e.T.Helper()
	e.Eventually("the hooks' Jobs to be removed", func() error {
		var jobs batchv1.JobList
		if err := e.Client.List(e.Ctx, &jobs, client.InNamespace(e.Namespace), client.HasLabels{v1alpha1.LabelSubjectUID}); err != nil || len(jobs.Items) == 0 {
			return err
		}
		return fmt.Errorf("there is still %s", jobs.Items[0].Name)
	})
}

// Argo CD skipped the uninstall job of Helm charts. It syncs by
// applying, and it prunes and deletes an Application's resources in the foreground.
func TestTeardownIsTheSameWhicheverToolDeletes(t *testing.T) {
	t.Parallel()
	deleteFile := func(p *netPlugin, objects []string, flags ...string) {
		p.e.Kubectl(append([]string{"delete", "--filename", manifestFile(p.e, strings.Join(objects, "---\n"))}, flags...)...)
	}
	for name, remove := range map[string]func(*netPlugin) *appsv1.DaemonSet{
		"helm uninstall": func(p *netPlugin) *appsv1.DaemonSet {
			installAsChart(p.e, p.manifest())
			set := p.await(p.e)
			p.e.Helm("uninstall", "app", "--wait")
			return set
		},
		"kubectl with the policy last": func(p *netPlugin) *appsv1.DaemonSet {
			set := p.install()
			deleteFile(p, p.objects)
			return set
		},
		"kubectl with the policy first": func(p *netPlugin) *appsv1.DaemonSet {
			set := p.install()
			slices.Reverse(p.objects)
			deleteFile(p, p.objects)
			return set
		},
		"Argo CD deletes the Application": func(p *netPlugin) *appsv1.DaemonSet {
			set := p.install()
			deleteFile(p, p.objects, "--cascade=foreground")
			return set
		},
		"Argo CD syncs and then prunes": func(p *netPlugin) *appsv1.DaemonSet {
			p.install()
			set := p.install()
			p.e.Delete(set, client.PropagationPolicy(metav1.DeletePropagationForeground))
			p.e.AwaitGone(set)
			deleteFile(p, p.objects, "--ignore-not-found")
			return set
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := harness.New(t)
			p := newNetPlugin(e, harness.MainNodes())
			set := remove(p)
			p.expectUninstalled(p.nodes...)
			if record := e.AwaitRecord(set); record.Status.Phase != v1alpha1.PhaseSucceeded || record.Status.Nodes[0].Succeeded != 3 {
				t.Errorf("the record is %s with %+v", record.Status.Phase, record.Status.Nodes)
			}
			if left := e.Kubectl("get", "serviceaccount,configmap,daemonset,teardownpolicy", "--output", "name"); strings.Contains(left, p.name) {
				t.Errorf("the removal returned and left:\n%s", left)
			}
		})
	}
}

func TestTeardownOfANamespaceRunsFromAnother(t *testing.T) {
	e := harness.New(t)
	home := e.Another()
	p := newNetPlugin(e, harness.MainNodes(), "kind: DaemonSet, name:", "kind: DaemonSet, namespace: "+e.Namespace+", name:")
	e.Apply(strings.Join(p.objects[:3], "---\n"))
	home.Apply(strings.Join(slices.Delete(slices.Clone(p.objects), 2, 3), "---\n"))
	set := p.await(home)

	e.Kubectl("delete", "namespace", e.Namespace)
	p.expectUninstalled(p.nodes...)
	if record := e.AwaitRecord(set); record.Namespace != home.Namespace || record.Status.Notice.Reason != "NamespaceDeletion" {
		t.Errorf("the record is in %s with the reason %s", record.Namespace, record.Status.Notice.Reason)
	}
}

func TestTeardownReachesDrainedTaintedAndFormerNodes(t *testing.T) {
	e := harness.New(t)
	spare := e.SpareNode()
	p := newNetPlugin(e, []string{"node1", "node2", spare})
	set := p.install()

	e.Patch(set, fmt.Sprintf("spec: {template: {spec: {%s}}}", affinityFor([]string{"node1", spare})))
	e.Kubectl("rollout", "status", "daemonset", p.name)
	e.Drain(spare)
	e.Taint(spare, "postlude.test/leave:NoExecute")
	e.Eventually("the pod on node2 to go", func() error {
		if pods := e.Pods("app=" + p.name); len(pods) != 2 {
			return fmt.Errorf("there are %d pods", len(pods))
		}
		return nil
	})
	p.expectInstalled("after a drain and a narrower selector", p.nodes...)

	e.Kubectl("delete", "daemonset", p.name)
	p.expectUninstalled(p.nodes...)
	if counts := e.AwaitRecord(set).Status.Nodes[0]; counts.Total != 3 || counts.Succeeded != 3 {
		t.Errorf("the counts are %+v; node3 never had a pod", counts)
	}
}

// Removing Multus left its configuration on the nodes.
func TestTeardownReportsAnOfflineNodeAndLeavesNothingToFire(t *testing.T) {
	e := harness.New(t)
	spare := e.SpareNode()
	withPod := newNetPlugin(e, []string{"node1", "node2", spare}, "podsTimeout: 5m", "podsTimeout: 25s")
	// This one's pod has left the node, so its hook is started there and never runs.
	without := newNetPlugin(e, []string{spare}, "  - name: uninstall\n    job:", "  - name: uninstall\n    timeout: 25s\n    job:")
	sets := []*appsv1.DaemonSet{withPod.install(), without.install()}
	leaving := e.Pods("app=" + without.name)[0]
	e.Patch(sets[1], fmt.Sprintf("spec: {template: {spec: {%s}}}", affinityFor([]string{"nowhere"})))
	e.AwaitGone(leaving)

	e.PowerOff(spare)
	e.AwaitNode(spare, false)
	e.Kubectl("delete", "--filename", manifestFile(e, withPod.manifest()+"---\n"+without.manifest()))
	withPod.expectUninstalled("node1", "node2")
	for _, set := range sets {
		record := e.AwaitRecord(set)
		a := actionOnNode(e, record, spare)
		if record.Status.Phase != v1alpha1.PhaseFailed || !strings.Contains(a.Message, "not cleaned") || !strings.Contains(a.Message, "cannot be reached") {
			t.Errorf("the record is %s, and says of the offline node: %s", record.Status.Phase, a.Message)
		}
	}
	if confirmed := e.AwaitRecord(sets[0]).Status.StopConfirmed; confirmed == nil || *confirmed {
		t.Error("the record does not say stopConfirmed: false")
	}
	awaitNoHookJobs(e)

	e.PowerOn(spare)
	for _, pod := range e.Pods("") {
		e.AwaitGone(pod)
	}
	e.Consistently("the files to stay", 2*time.Second, func() error {
		for _, p := range []*netPlugin{withPod, without} {
			if traces := p.traces(spare); !slices.Contains(traces, "file") || slices.Contains(traces, "uninstalled") {
				return fmt.Errorf("the node has %v", traces)
			}
		}
		return nil
	})
}
