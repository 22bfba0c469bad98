//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

var (
	seed         = flag.Uint64("seed", 1, "what the workloads, the moves and the times of the faults follow from")
	terminations = flag.Int("terminations", 500, "the least number of terminations; with -short there is one small round")
)

const shortTerminations = 30

func TestChaos(t *testing.T) {
	schedule, wanted := fullSchedule, *terminations
	if testing.Short() {
		schedule, wanted = shortSchedule, shortTerminations
	}
	random, top := rand.New(rand.NewPCG(*seed, 0)), harness.Exclusive(t)
	top.Patience = 3 * time.Minute
	total := tally{reasons: map[notice.Reason]int{}}
	var spent []*harness.Env
	for number, faults := range schedule {
		r, e := planRound(random, faults, (wanted+len(schedule)-1)/len(schedule)), top.Another()
		began, s := time.Now(), prepare(e, r)
		log := play(e, r)
		seen := awaitVerdict(e, s, log)
		total.add(r, seen)
		t.Logf("round %d took %s: %s", number+1, time.Since(began).Round(time.Second), total)
		e.DeleteNamespace() // The survivors end under the next round's faults.
		spent = append(spent, e)
	}
	if total.ended < wanted || total.onKubelets == 0 || total.reasons[notice.ReasonUnknown] == total.ended {
		t.Errorf("the run proves too little: %s", total)
	}
	if !testing.Short() {
		for _, e := range spent {
			e.AwaitGone(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}})
		}
	}
	t.Logf("seed %d: %s", *seed, total)
}

// prepare creates the round's workloads, and returns once every subject is held.
func prepare(e *harness.Env, r round) *harness.Sink {
	s := e.Sink()
	// By address, since DNS and Services suffer from the faults too.
	tell := func(source Source) string {
		return fmt.Sprintf("[/probe, notice, 'http://%s:8080/%s']", e.Pod("sink").Status.PodIP, source)
	}
	step := "containers: [{name: app, steps: [{name: tell, timeout: 3s, exec: {command: " + tell(FromStep) + "}}]}]\n"
	call := fmt.Sprintf("[{name: call, retries: 20, http: {service: {name: sink, port: 80}, path: /%s}}]", FromCall)
	e.Policy(string(FromCall), step+"cleanup: "+call)
	e.Policy(string(FromJob), step+fmt.Sprintf("cleanup: [{name: job, job: {podTemplate: {spec: {nodeSelector: {kubernetes.io/hostname: %s}, "+
		"containers: [{name: hook, image: %q, command: %s}]}}}}]", harness.SafeNode, harness.ImageProbe, tell(FromJob)))
	e.Apply(`
apiVersion: postlude.dev/v1alpha1
kind: TeardownPolicy
metadata: {name: teardown}
spec:
  target: {apiVersion: apps/v1, kind: Deployment, selector: {matchLabels: {teardown: "true"}}}
  after: ` + call)
	for _, w := range r.workloads {
		e.Apply(w.manifest())
	}
	for _, w := range r.workloads {
		e.Eventually("the pods of "+w.name, func() error {
			w.pods = e.Pods("app=" + w.name)
			if len(w.pods) != w.replicas || slices.ContainsFunc(w.pods, func(pod *corev1.Pod) bool {
				return !slices.Contains(pod.Finalizers, v1alpha1.FinalizerCleanup) || (w.scheduled && !harness.IsReady(pod))
			}) {
				return errors.New("not all are ready and held")
			}
			return nil
		})
		if owner := w.owner(e); w.teardown {
			e.Await("the target to be held", w.name, owner, func() bool { return len(owner.GetFinalizers()) > 0 })
			w.id = string(owner.GetUID())
		}
	}
	return s
}

// play makes the moves and the faults at their times, and returns the log.
func play(e *harness.Env, r round) []Ask {
	var log []Ask
	var moving sync.WaitGroup
	defer moving.Wait()
	for _, w := range r.workloads {
		log = append(log, w.ask())
		moving.Go(func() {
			time.Sleep(w.at)
			var err error
			if wait.PollUntilContextTimeout(e.Ctx, time.Second/2, e.Patience, true, func(context.Context) (bool, error) {
				err = w.do(e, w)
				return err == nil, nil
			}) != nil {
				e.T.Errorf("%s was never accepted: %v", w.ask().What, err)
			}
		})
	}
	time.Sleep(r.faultsAt)
	for _, f := range r.faults {
		e.T.Logf("%s (the node is %s)", f.name, r.node)
		f.make(e, r.node)
	}
	e.AwaitController()
	return log
}

// awaitVerdict gives the cluster time to settle. Only what is stuck can mend: the sink forgets nothing.
func awaitVerdict(e *harness.Env, s *harness.Sink, log []Ask) (seen Outcome) {
	var broken []string
	e.Eventually("everything to settle", func() error {
		seen = observe(e, s)
		broken = Judge(log, seen)
		if slices.ContainsFunc(broken, func(fault string) bool { return strings.HasPrefix(fault, "stuck") }) {
			return errors.New(strings.Join(broken, "\n"))
		}
		return nil
	})
	if len(broken) > 0 {
		e.T.Errorf("with seed %d:\n%s", *seed, strings.Join(broken, "\n"))
	}
	return seen
}

// observe reads the subjects first, so that whatever was owed to one that has gone is in the later reads.
func observe(e *harness.Env, s *harness.Sink) Outcome {
	var (
		pods        corev1.PodList
		deployments appsv1.DeploymentList
		jobs        batchv1.JobList
		records     v1alpha1.TerminationList
	)
	for _, list := range []client.ObjectList{&pods, &deployments, &jobs, &records} {
		e.Must(e.Client.List(e.Ctx, list, client.InNamespace(e.Namespace)))
	}
	seen := Outcome{Present: map[string]bool{}}
	note := func(kind string, object metav1.Object, unfinished bool) {
		seen.Present[string(object.GetUID())] = true
		if unfinished || object.GetDeletionTimestamp() != nil {
			seen.Unfinished = append(seen.Unfinished, kind+" "+object.GetName())
		}
	}
	for _, pod := range pods.Items {
		note("pod", &pod, false)
	}
	for _, deployment := range deployments.Items {
		note("Deployment", &deployment, false)
	}
	for _, job := range jobs.Items {
		note("Job", &job, true)
	}
	for _, rec := range records.Items {
		note("record", &rec, !rec.Status.Phase.Finished())
		seen.Tellings = append(seen.Tellings, Telling{FromRecord, record.Notice(&rec, nil)})
	}
	for _, request := range s.Requests("") {
		var body struct {
			notice.Notice                // A call sends the notice,
			File          *notice.Notice // and the probe wraps it.
		}
		e.Must(json.Unmarshal([]byte(request.Body), &body))
		seen.Tellings = append(seen.Tellings, Telling{Source(strings.TrimPrefix(request.Path, "/")), *cmp.Or(body.File, &body.Notice)})
	}
	return seen
}

// tally says how much a run has exercised.
type tally struct {
	ended, onKubelets, steps, jobs, calls int
	reasons                               map[notice.Reason]int
}

func (t *tally) add(r round, seen Outcome) {
	for _, w := range r.workloads {
		if t.ended += w.ask().Ends; w.scheduled {
			t.onKubelets += w.replicas - w.spared
		}
	}
	for _, telling := range seen.Tellings {
		switch telling.Source {
		case FromStep:
			t.steps++
		case FromJob:
			t.jobs++
		case FromCall:
			t.calls++
		case FromRecord:
			t.reasons[telling.Notice.Reason]++
		}
	}
}

func (t tally) String() string {
	return fmt.Sprintf("%d terminations, %d on kubelets; the sink heard %d steps, %d Jobs and %d calls; records: %v",
		t.ended, t.onKubelets, t.steps, t.jobs, t.calls, t.reasons)
}
