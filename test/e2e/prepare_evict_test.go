//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/test/harness"
	"postlude.dev/postlude/test/sink"
)

// evictAllAtOnce is one round of a drainer's tries, for those of the pods that are still there.
func evictAllAtOnce(e *harness.Env, pods []*corev1.Pod) {
	e.T.Helper()
	var round errgroup.Group
	for _, pod := range pods {
		round.Go(func() error {
			if err := tryEvict(e, pod, metav1.DeleteOptions{}); !apierrors.IsTooManyRequests(err) && !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	e.Must(round.Wait())
}

func TestPrepareTakesTurnsUnderABudget(t *testing.T) {
	e := harness.New(t)
	s := e.Sink()
	answerNotYet(s, "/leave")
	e.Policy("witness", prepareOf(sinkHook("leave")))
	staying := witnesses{kind: "Deployment", replicas: 3}.start(e)
	applyBudget(e, "app", "maxUnavailable: 1", 3)

	for turn := 1; turn <= 3; turn++ {
		onlyOneMore := func() error {
			evictAllAtOnce(e, staying)
			if attempts := attemptsAt(e, s, "/leave"); len(attempts) != turn {
				return fmt.Errorf("%d pods have begun", len(attempts))
			}
			return nil
		}
		e.Eventually(fmt.Sprint("turn ", turn), onlyOneMore)
		e.Consistently("the others to wait", 2*time.Second, onlyOneMore)
		expectServing(e, staying...)
		e.AwaitPods("app=app", 3)

		name := attemptsAt(e, s, "/leave")[turn-1].Name
		leaving := e.Pod(name)
		staying = slices.DeleteFunc(staying, func(pod *corev1.Pod) bool { return pod.Name == name })
		for _, pod := range staying {
			expectRefusal(e, "an eviction out of turn", tryEvict(e, pod, thisVeryPod(pod)), append(refusalOf(pod, "leave"), "PodDisruptionBudget app")...)
		}
		s.Script("/leave", sink.Answer{}, sink.Answer{Status: http.StatusAccepted})
		e.ExpectAction(e.AwaitRecord(leaving), "leave", v1alpha1.ResultSucceeded)
	}
}

func TestPrepareStartsNothingOnADryRun(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", prepareOf("{name: surge, awaitReplacement: {}}", endlessLeave))
	pod := witnesses{kind: "Deployment", program: servesHooks}.start(e)[0]
	evict := func(options *metav1.DeleteOptions) *rest.Request {
		return e.Clientset.PolicyV1().RESTClient().Post().AbsPath("/api/v1/namespaces", e.Namespace, "pods", pod.Name, "eviction").
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: options})
	}
	dryRun := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	for name, request := range map[string]*rest.Request{
		"an eviction with dryRun in its body":  evict(dryRun),
		"an eviction with dryRun in its query": evict(nil).Param("dryRun", metav1.DryRunAll),
	} {
		result := request.Do(e.Ctx)
		if warnings := fmt.Sprint(result.Warnings()); result.Error() != nil || !strings.Contains(warnings, `hook "surge"`) {
			t.Errorf("%s ended with %v, and the warnings %s", name, result.Error(), warnings)
		}
	}
	e.Consistently("nothing to start", 2*time.Second, func() error {
		if pods, records := e.Pods("app=app"), e.Records(pod); len(pods) != 1 || pods[0].ResourceVersion != pod.ResourceVersion || len(records) > 0 {
			return fmt.Errorf("there are %d pods and %d records, or the pod has changed", len(pods), len(records))
		}
		return nil
	})
	evictInVain(e, pod, "surge")
}

func TestPrepareSkipsAReplacementThatCannotRunBesideThePod(t *testing.T) {
	e := harness.New(t)
	e.Policy("witness", prepareOf("{name: surge, awaitReplacement: {}}"))
	e.Apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: $NAMESPACE}
spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv}, claimRef: {namespace: $NAMESPACE, name: data}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], storageClassName: "", volumeName: $NAMESPACE, resources: {requests: {storage: 1Mi}}}
`)
	workloads := map[string]witnesses{
		"strategy Recreate":           {kind: "Deployment", name: "recreate", spec: "strategy: {type: Recreate}"},
		"maxSurge: 0":                 {kind: "Deployment", name: "no-surge", spec: "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"},
		"claim data is ReadWriteOnce": {kind: "Deployment", name: "claim", pod: "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"},
		"belongs to StatefulSet":      {kind: "StatefulSet", name: "member"},
	}
	for _, w := range workloads {
		e.Apply(w.manifest())
	}
	pods := map[string]*corev1.Pod{}
	for cause, w := range workloads {
		pods[cause] = e.AwaitPods("app="+w.name, 1)[0]
		e.Evict(pods[cause])
	}
	for cause, pod := range pods {
		expectOutcome(e, e.AwaitRecord(pod), "surge", v1alpha1.ResultSkipped, cause)
	}
}
