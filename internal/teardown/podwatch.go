package teardown

import (
	"context"
	"fmt"
	"slices"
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

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/teardown/decide"
)

// podWatches watches the pods of every target. It begins before the delete, since a pod may be force deleted at any time.
type podWatches struct {
	core corev1client.CoreV1Interface
	live client.Reader
	// lifetime ends every watch.
	lifetime context.Context

	mu        sync.Mutex
	byTarget  map[metawatch.Ref]*podWatch
	informers map[podQuery]*podInformer
}

// podQuery is where a target's pods can be. CronJobs share one, and so do the kinds whose selector we do not know.
type podQuery struct{ namespace, selector string }

type podInformer struct {
	toolscache.SharedInformer
	cancel context.CancelFunc
	users  int
}

// podWatch follows one target's pods. Only that target's reconciles call it.
type podWatch struct {
	live   client.Reader
	target types.UID
	podQuery
	// name is the target's, and dependents the kind that it owns directly.
	name, dependents string
	// synced is nil for a target that owns no pods.
	synced toolscache.ResourceEventHandlerRegistration
	// relations remembers what each owner is to the target.
	relations map[types.UID]relation
	// cascaded is when we last deleted the target in the foreground, and refusal is why that failed. Losing them only repeats the delete.
	cascaded time.Time
	refusal  error

	mu sync.Mutex
	// known holds the pods that exist, and those that have gone until the target's history has them.
	known map[types.UID]*watchedPod
}

type watchedPod struct {
	decide.Pod
	owners []metav1.OwnerReference
	// unseen is set with gone if the watch missed the pod's last state.
	gone, unseen bool
}

func (ws *podWatches) find(target *metav1.PartialObjectMetadata) *podWatch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byTarget[metawatch.RefOf(target)]; w != nil && w.target == target.UID {
		return w
	}
	return nil
}

// watch returns the target's watch, which calls wake when a pod comes, goes or exits.
func (ws *podWatches) watch(target *workload, wake func()) (*podWatch, error) {
	if w := ws.find(target.PartialObjectMetadata); w != nil {
		return w, nil
	}
	ws.stop(target.ref())
	w := &podWatch{
		live: ws.live, target: target.UID, podQuery: podQuery{target.Namespace, target.selector.String()},
		name: target.Name, dependents: target.dependents.Kind, known: map[types.UID]*watchedPod{},
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if target.ownsPods() {
		informer, err := ws.informer(w.podQuery)
		if err == nil {
			w.synced, err = informer.AddEventHandler(kubeclient.PodEvents(func(pod *corev1.Pod, gone, stale bool) {
				if w.note(pod, gone, stale) {
					wake()
				}
			}))
		}
		if err != nil {
			return nil, fmt.Errorf("watching the pods of %s: %w", target.ref(), err)
		}
		informer.users++
	}
	ws.byTarget[target.ref()] = w
	return w, nil
}

func (ws *podWatches) stop(ref metawatch.Ref) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byTarget[ref]
	if delete(ws.byTarget, ref); w == nil || w.synced == nil {
		return
	}
	informer := ws.informers[w.podQuery]
	_ = informer.RemoveEventHandler(w.synced) // It fails only for another informer's handler.
	if informer.users--; informer.users == 0 {
		informer.cancel()
		delete(ws.informers, w.podQuery)
	}
}

// informer starts one if need be. The caller holds the lock.
func (ws *podWatches) informer(query podQuery) (*podInformer, error) {
	if started := ws.informers[query]; started != nil {
		return started, nil
	}
	pods, selector := ws.core.Pods(query.namespace), query.selector
	informer := toolscache.NewSharedInformer(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// List the latest state, since a pod that a stale listing lacks would count as gone.
			options.LabelSelector, options.ResourceVersion = selector, ""
			return pods.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			return pods.Watch(ctx, options)
		},
	}, &corev1.Pod{}, 0)
	if err := informer.SetTransform(trimPod); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ws.lifetime)
	go informer.RunWithContext(ctx)
	ws.informers[query] = &podInformer{SharedInformer: informer, cancel: cancel}
	return ws.informers[query], nil
}

// trimPod keeps a few hundred bytes. Its phase is terminal only if the pod has exited.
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
	if kube.Exited(p) {
		trimmed.Status.Phase = p.Status.Phase
	}
	return trimmed, nil
}

// note reports whether the event changed anything that a teardown depends on.
func (w *podWatch) note(p *corev1.Pod, gone, stale bool) (changed bool) {
	now := &watchedPod{owners: p.OwnerReferences, gone: gone, unseen: stale, Pod: decide.Pod{
		Name: p.Name, Node: p.Spec.NodeName, Terminating: p.DeletionTimestamp != nil, Exited: kube.Exited(p), Grace: kube.Grace(&p.Spec),
	}}
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.known[p.UID]
	if before != nil && now.Terminating && len(now.owners) == 0 {
		now.owners = before.owners // An orphan delete that overtakes ours does not stop it any sooner.
	}
	w.known[p.UID] = now
	sameOwner := func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
	return before == nil || before.Pod != now.Pod || gone || !slices.EqualFunc(before.owners, now.owners, sameOwner)
}
