//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
	"postlude.dev/postlude/test/harness"
)

// observe reads the subjects first, so that whatever was owed to one that has gone is in the later reads.
func observe(e *harness.Env, s *harness.Sink) Outcome {
	var (
		pods        corev1.PodList
		deployments appsv1.DeploymentList
		daemonSets  appsv1.DaemonSetList
		jobs        batchv1.JobList
		records     v1alpha1.TerminationList
	)
	for _, list := range []client.ObjectList{&pods, &deployments, &daemonSets, &jobs, &records} {
		e.Must(e.Client.List(e.Ctx, list, client.InNamespace(e.Namespace)))
	}
	seen := Outcome{Present: map[string]bool{}, Explained: map[string]bool{}}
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
	for _, daemonSet := range daemonSets.Items {
		note("DaemonSet", &daemonSet, false)
	}
	for _, job := range jobs.Items {
		note("Job", &job, true)
	}
	for _, rec := range records.Items {
		note("record", &rec, !rec.Status.Phase.Finished())
		seen.Tellings = append(seen.Tellings, Telling{FromRecord, record.Notice(&rec, nil)})
		if slices.ContainsFunc(rec.Status.Actions, explainsWipe) {
			seen.Explained[string(rec.Spec.Subject.UID)] = true
		}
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

func explainsWipe(action v1alpha1.Action) bool {
	loud := []v1alpha1.Result{v1alpha1.ResultFailed, v1alpha1.ResultTimedOut, v1alpha1.ResultMissed}
	return action.Name == wipeHook && slices.Contains(loud, action.Result) && action.Message != ""
}

// watchEnds notes when pods and DaemonSets are deleted and when they go, until stop is called. A watch can only be late, which accuses nobody.
func watchEnds(e *harness.Env) (stop func() (ending, freed map[string]time.Time)) {
	var mu sync.Mutex
	ending, freed := map[string]time.Time{}, map[string]time.Time{}
	updated := func(before, after any) {
		if object := after.(metav1.Object); object.GetDeletionTimestamp() != nil && before.(metav1.Object).GetDeletionTimestamp() == nil {
			mu.Lock()
			defer mu.Unlock()
			ending[string(object.GetUID())] = time.Now()
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(e.Clientset, 0, informers.WithNamespace(e.Namespace))
	for _, informer := range []cache.SharedInformer{factory.Core().V1().Pods().Informer(), factory.Apps().V1().DaemonSets().Informer()} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: updated, DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			mu.Lock()
			defer mu.Unlock()
			freed[string(object.(metav1.Object).GetUID())] = time.Now()
		}})
		e.Must(err)
	}
	ctx, cancel := context.WithCancel(e.T.Context())
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return func() (_, _ map[string]time.Time) {
		cancel()
		factory.Shutdown()
		return ending, freed
	}
}

// readJournals adds what is on the round's disks to the outcome.
func readJournals(e *harness.Env, r *round, seen *Outcome) {
	seen.Journals = map[string]Journal{}
	read := map[string]bool{"": true}
	for _, w := range r.workloads {
		if read[w.node] {
			continue
		}
		read[w.node] = true
		for line := range strings.Lines(e.On(w.node, "grep", "--recursive", "", "/srv/"+e.Namespace)) {
			file, text, _ := strings.Cut(line, ":")
			entry, err := ParseEntry(text)
			e.Must(err)
			disk := path.Base(path.Dir(file))
			seen.Journals[disk] = append(seen.Journals[disk], entry)
			if entry.Event == Leaving || entry.Event == Began {
				seen.Tellings = append(seen.Tellings, Telling{FromDisk, notice.Notice{ID: entry.ID, Name: disk, Reason: entry.Reason, Intention: entry.Intention}})
			}
		}
	}
}
