// Package podcontroller sees each pod's termination through: it records the notice, waits
// for the containers, runs the cleanup, and then lets the pod go.
package podcontroller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/pod/resolver"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/record/store"
)

// Hooks runs a pod's cleanup. It is a [hook.Runner].
type Hooks interface {
	Advance(ctx context.Context, run hook.Run) (hook.Progress, error)
	AwaitStopped(ctx context.Context, rec *v1alpha1.Termination) (hook.Progress, error)
	Sweep(ctx context.Context, rec *v1alpha1.Termination) error
}

// Reconciler is the controller. It works by a pod's UID, since names get reused.
type Reconciler struct {
	// Client reads from the cache.
	Client   client.Client
	Live     client.Reader
	Pods     *tracker.Pods
	Records  *store.Store
	Resolver resolver.Resolver
	Hooks    Hooks
	Clock    clock.PassiveClock

	waker waker
}

// pass is one look at one pod.
type pass struct {
	*Reconciler
	ref request
	now time.Time
	// pod is nil if it went without our seeing its last state. It must not be changed.
	pod *corev1.Pod
	// gone means that it is ours no longer: removed, or else unlabelled.
	gone, unlabelled bool
	// open lists its unfinished records, as cached.
	open []v1alpha1.Termination

	recheckIn time.Duration
}

// Reconcile takes one pod as far as it can go now.
func (r *Reconciler) Reconcile(ctx context.Context, ref request) (reconcile.Result, error) {
	p := &pass{Reconciler: r, ref: ref, now: r.Clock.Now()}
	err := p.run(ctx)
	return requeue.Result(p.recheckIn, err)
}

func (p *pass) run(ctx context.Context) error {
	seen := p.Pods.Get(p.ref.UID)
	if seen.Pod != nil && (seen.Pod.Namespace != p.ref.Namespace || seen.Pod.Name != p.ref.Name) {
		return nil // A hand-made record or Job has paired this UID with another name.
	}
	var records v1alpha1.TerminationList
	if err := p.Client.List(ctx, &records, client.MatchingFields{indexOpenSubject: string(p.ref.UID)}); err != nil {
		return fmt.Errorf("listing the pod's records: %w", err)
	}
	p.pod, p.open = seen.Pod, records.Items

	if seen.Gone() {
		if seen.Pod == nil && len(p.open) == 0 {
			return nil
		}
		if back, err := p.lookUp(ctx, seen); err != nil || back {
			return err
		}
	}
	if err := p.followRestarts(ctx); err != nil {
		return err
	}
	switch {
	case !p.gone && !kube.Ending(p.pod):
		return p.tend(ctx)
	case !p.gone && seen.Done:
		return nil // It has been released, whatever the watch still shows.
	case !p.gone && p.pod.Annotations[v1alpha1.AnnotationRecorded] == string(p.ref.UID):
		return p.release(ctx)
	}
	return p.terminate(ctx)
}

// lookUp finds out what became of a pod that has left the watch: it may only have
// lost its label. It returns true if the watch is just behind.
func (p *pass) lookUp(ctx context.Context, seen tracker.Seen) (back bool, err error) {
	pod, err := kubeclient.Find[corev1.Pod](ctx, p.Live, p.ref.Namespace, p.ref.Name)
	if err != nil {
		return false, fmt.Errorf("reading the pod: %w", err)
	}
	if pod == nil || pod.UID != p.ref.UID {
		p.pod, p.gone = seen.Removed(), true
		return false, nil
	}
	if _, labelled := pod.Labels[v1alpha1.LabelPolicy]; labelled {
		return true, nil
	}
	p.pod, p.gone, p.unlabelled = pod, true, true
	return false, nil
}

// recheckAt asks for another pass no later than at. A zero time asks for none.
func (p *pass) recheckAt(at time.Time) {
	if !at.IsZero() {
		p.recheckIn = requeue.Sooner(p.recheckIn, max(at.Sub(p.now), time.Millisecond))
	}
}

// held reports whether our finalizer is on a pod that is still ours.
// Removing it is all it takes to give cleanup up.
func (p *pass) held() bool { return !p.gone && finalizer.Has(p.pod, v1alpha1.FinalizerCleanup) }

func (p *pass) release(ctx context.Context) error {
	if !p.held() && !p.unlabelled {
		return nil
	}
	return kubeclient.RemoveFinalizers(ctx, p.Client, p.metadata(), v1alpha1.FinalizerCleanup)
}

// metadata returns a copy of the pod's metadata to patch, which spares decoding the whole pod in the reply.
func (p *pass) metadata() *metav1.PartialObjectMetadata {
	object := kube.Metadata(corev1.SchemeGroupVersion.WithKind("Pod"))
	p.pod.ObjectMeta.DeepCopyInto(&object.ObjectMeta)
	return object
}
