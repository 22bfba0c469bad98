package teardown

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/kube"
)

// podWatches watches the pods of the targets that need it: those being torn
// down, and those whose nodes are tracked.
type podWatches struct {
	core corev1client.CoreV1Interface
	live client.Reader
	// lifetime ends every watch.
	lifetime context.Context

	mu       sync.Mutex
	byTarget map[kinds.Ref]*podWatch
}

// podWatch follows one target's pods. Only that target's reconciles call it.
type podWatch struct {
	live      client.Reader
	target    types.UID
	namespace string
	// name is the target's, and dependents the kind that it owns directly.
	name, dependents string
	// synced is nil for a target that owns no pods.
	synced toolscache.ResourceEventHandlerRegistration
	cancel context.CancelFunc
	// kinship remembers what each owner is to the target.
	kinship map[types.UID]kinship

	mu sync.Mutex
	// known holds the pods that exist, and those that have gone until their nodes are stored.
	known map[types.UID]*watchedPod
}

type watchedPod struct {
	pod
	owners []metav1.OwnerReference
	gone   bool
}

func (ws *podWatches) find(target *metav1.PartialObjectMetadata) *podWatch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byTarget[kinds.RefOf(target)]; w != nil && w.target == target.UID {
		return w
	}
	return nil
}

// watch returns the target's watch, which calls wake when a pod comes, goes or stops.
func (ws *podWatches) watch(target *workload, wake func()) (*podWatch, error) {
	if w := ws.find(target.PartialObjectMetadata); w != nil {
		return w, nil
	}
	ws.stop(target.ref())
	ctx, cancel := context.WithCancel(ws.lifetime)
	w := &podWatch{live: ws.live, target: target.UID, namespace: target.Namespace, name: target.Name, dependents: target.dependents.Kind,
		cancel: cancel, known: map[types.UID]*watchedPod{}}
	if target.ownsPods() {
		if err := w.start(ctx, ws.core.Pods(target.Namespace), target.selector.String(), wake); err != nil {
			cancel()
			return nil, fmt.Errorf("watching the pods of %s: %w", target.ref(), err)
		}
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byTarget[target.ref()] = w
	return w, nil
}

func (ws *podWatches) stop(ref kinds.Ref) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byTarget[ref]; w != nil {
		w.cancel()
		delete(ws.byTarget, ref)
	}
}

func (w *podWatch) start(ctx context.Context, pods corev1client.PodInterface, selector string, wake func()) (err error) {
	informer := toolscache.NewSharedInformer(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The latest, since a pod that a stale listing lacks would count as gone.
			options.LabelSelector, options.ResourceVersion = selector, ""
			return pods.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return pods.Watch(ctx, options)
		},
	}, &corev1.Pod{}, 0)
	if err := informer.SetTransform(trimPod); err != nil {
		return err
	}
	note := func(item any, gone bool) {
		if w.note(item, gone) {
			wake()
		}
	}
	w.synced, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { note(item, false) },
		DeleteFunc: func(item any) { note(item, true) },
		UpdateFunc: func(before, after any) {
			if before.(*corev1.Pod).UID != after.(*corev1.Pod).UID {
				note(toolscache.DeletedFinalStateUnknown{Obj: before}, true)
			}
			note(after, false)
		},
	})
	go informer.RunWithContext(ctx)
	return err
}

// trimPod keeps a few hundred bytes. Its phase is terminal only if the pod has really stopped.
func trimPod(item any) (any, error) {
	p, ok := item.(*corev1.Pod)
	if !ok {
		return item, nil
	}
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion,
			DeletionTimestamp: p.DeletionTimestamp, OwnerReferences: p.OwnerReferences,
		},
		Spec: corev1.PodSpec{NodeName: p.Spec.NodeName, TerminationGracePeriodSeconds: p.Spec.TerminationGracePeriodSeconds},
	}
	if len(kube.Running(p)) == 0 {
		trimmed.Status.Phase = p.Status.Phase
	}
	return trimmed, nil
}

// note reports whether the event changed anything that a teardown goes by.
func (w *podWatch) note(item any, gone bool) (changed bool) {
	missed, wasMissed := item.(toolscache.DeletedFinalStateUnknown)
	if wasMissed {
		item = missed.Obj
	}
	p, ok := item.(*corev1.Pod)
	if !ok {
		return false
	}
	now := &watchedPod{owners: p.OwnerReferences, gone: gone, pod: pod{
		name: p.Name, node: p.Spec.NodeName, terminating: gone || p.DeletionTimestamp != nil, stopped: kube.Finished(p),
	}}
	if gone && !wasMissed && now.mayRun() {
		now.forcedUntil = time.Now().Add(kube.Grace(&p.Spec))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.known[p.UID]
	w.known[p.UID] = now
	return before == nil || before.pod != now.pod || gone || len(before.owners) != len(now.owners)
}
