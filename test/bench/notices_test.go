//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// told is the part of a notice that must be right. The id ties it to its pod.
type told struct{ reason, intention, message, id string }

// crowd is pods that are about to be stopped in five ways at once, so that a notice that strays is a wrong one.
type crowd struct {
	e     *harness.Env
	each  int
	want  map[string]told
	stops []func() error
}

func newCrowd(e *harness.Env, each int) *crowd {
	c := &crowd{e: e, each: each, want: map[string]told{}}
	scaleTo := func(replicas int) func(*appsv1.Deployment) error {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas))
		return func(d *appsv1.Deployment) error { return e.Client.Patch(e.Ctx, d, patch) }
	}
	c.addDeployment("fewer", each+1, notice.ReasonScaleDown, scaleTo(1))
	c.addDeployment("none", each, notice.ReasonScaleToZero, scaleTo(0))
	c.addDeployment("removed", each, notice.ReasonOwnerDeletion, func(d *appsv1.Deployment) error { return e.Client.Delete(e.Ctx, d) })
	c.addPods("deleted", notice.ReasonDeletion, func(pod *corev1.Pod) error { return e.Client.Delete(e.Ctx, pod) })
	c.addPods("evicted", notice.ReasonEviction, func(pod *corev1.Pod) error {
		return e.Client.SubResource("eviction").Create(e.Ctx, pod, &policyv1.Eviction{})
	})
	e.AwaitPods(v1alpha1.LabelPolicy, len(c.want))
	return c
}

func (c *crowd) addDeployment(name string, replicas int, reason notice.Reason, stop func(*appsv1.Deployment) error) {
	c.e.Applyf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, postlude.dev/policy: p}}
    spec:
      containers: [{name: app, image: %[3]q, command: [/probe]}]
`, name, replicas, harness.ImageProbe)
	for _, pod := range c.e.AwaitPods("app="+name, replicas) {
		c.want[pod.Name] = told{string(reason), string(notice.IntentionNoRestart), "", string(pod.UID)}
	}
	deployment := &appsv1.Deployment{}
	c.e.Get(name, deployment)
	c.stops = append(c.stops, func() error { return stop(deployment) })
}

func (c *crowd) addPods(prefix string, reason notice.Reason, stop func(*corev1.Pod) error) {
	for i := range c.each {
		pod := newPod(c.e, fmt.Sprint(prefix, i), "p")
		message := "for " + pod.Name
		pod.Annotations = map[string]string{v1alpha1.AnnotationMessage: message}
		c.e.Must(c.e.Client.Create(c.e.Ctx, pod))
		c.want[pod.Name] = told{string(reason), string(notice.IntentionNoRestart), message, string(pod.UID)}
		c.stops = append(c.stops, func() error { return stop(pod) })
	}
}

// stop returns once only the pod that the scale-down spared is left.
func (c *crowd) stop() {
	var group errgroup.Group
	for _, stop := range c.stops {
		group.Go(stop)
	}
	c.e.Must(group.Wait())
	c.e.Eventually("the pods to go", func() error {
		left := c.e.Pods(v1alpha1.LabelPolicy)
		if len(left) != 1 || !harness.IsReady(left[0]) {
			return fmt.Errorf("%d are left", len(left))
		}
		delete(c.want, left[0].Name)
		return nil
	})
}

// heard returns, by witness and pod, the notices that reached the steps, the cleanups and the records.
func heard(e *harness.Env, sink *harness.Sink) map[string]map[string][]told {
	steps, cleanups, records := map[string][]told{}, map[string][]told{}, map[string][]told{}
	for _, request := range sink.Requests("/step") {
		var body struct{ Env map[string]string }
		e.Must(json.Unmarshal([]byte(request.Body), &body))
		env, name := body.Env, body.Env[notice.EnvName]
		steps[name] = append(steps[name], told{env[notice.EnvReason], env[notice.EnvIntention], env[notice.EnvMessage], env[notice.EnvID]})
	}
	for _, request := range sink.Requests("/gone") {
		var n notice.Notice
		e.Must(json.Unmarshal([]byte(request.Body), &n))
		cleanups[n.Name] = append(cleanups[n.Name], told{string(n.Reason), string(n.Intention), n.Message, n.ID})
	}
	var list v1alpha1.TerminationList
	e.Must(e.Client.List(e.Ctx, &list, client.InNamespace(e.Namespace)))
	for _, record := range list.Items {
		n, name := record.Status.Notice, record.Spec.Subject.Name
		records[name] = append(records[name], told{n.Reason, string(n.Intention), n.Message, n.ID})
	}
	return map[string]map[string][]told{"step": steps, "cleanup": cleanups, "record": records}
}

func TestNoticesAtOnce(t *testing.T) {
	e := harness.Exclusive(t)
	sink := e.Sink()
	e.Policy("p", httpCleanup+fmt.Sprintf("containers: [{name: app, steps: [{name: tell, exec: {command: [/probe, notice, %q]}}]}]", sink.URL("/step")))
	c := newCrowd(e, size(20, 1))
	started := time.Now()
	c.stop()
	took := time.Since(started)

	wronged := map[string]bool{}
	for witness, byPod := range heard(e, sink) {
		for pod, want := range c.want {
			right := len(byPod[pod]) > 0
			for _, got := range byPod[pod] {
				right = right && got == want
			}
			if !right {
				wronged[pod] = true
				t.Errorf("the %s of %s has %+v, want %+v", witness, pod, byPod[pod], want)
			}
		}
	}
	report(t, row{
		measure: "Real pods stopped at once that get the right notice",
		figure:  fmt.Sprintf("%d of %d", len(c.want)-len(wronged), len(c.want)),
		target:  "all", holds: len(wronged) == 0, note: "all were gone after " + seconds(took),
	})
	if !t.Failed() { // A failure's records are printed when the test ends.
		e.Kubectl("delete", "deployments", "--all", "--cascade=foreground")
		purge(e)
	}
}
