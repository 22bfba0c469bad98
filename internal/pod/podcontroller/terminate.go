package podcontroller

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/record/store"
)

// terminate runs the stages of a pod's end. Each is safe to repeat after a
// crash, and the finalizer goes only once the record says why it may.
func (p *pass) terminate(ctx context.Context) error {
	draft, err := p.Records.Open(ctx, podrecord.Blank(p.ref, ""))
	if err != nil {
		return err
	}
	if !draft.Exists() && (p.pod == nil || p.unlabelled || p.pod.Annotations[v1alpha1.AnnotationRecorded] == string(p.ref.UID)) {
		if err := p.release(ctx); err != nil {
			return err
		}
		p.Pods.MarkDone(p.ref.UID)
		return nil
	}
	if !draft.Exists() && !p.gone && p.pod.DeletionTimestamp == nil && neverHeld(p.pod) {
		// It has finished, and can still be given the finalizer. That change brings us back.
		if wanted, err := p.wantsFinalizer(ctx, p.Client); err != nil {
			return err
		} else if wanted {
			return kubeclient.AddFinalizer(ctx, p.Client, p.metadata(), v1alpha1.FinalizerCleanup)
		}
	}
	owed := false
	if !draft.Record.Status.Phase.Finished() {
		if owed, err = p.advance(ctx, draft); err != nil {
			return err
		}
	}
	if !owed {
		if err := p.release(ctx); err != nil {
			return err
		}
	}
	if !draft.Record.Status.Phase.Finished() {
		return nil
	}
	for _, part := range p.absorb(draft) {
		if err := part.Delete(ctx); err != nil {
			return err
		}
	}
	if err := p.markRecorded(ctx); err != nil {
		return err
	}
	p.Pods.MarkDone(p.ref.UID)
	return nil
}

// advance moves the record on and stores it. It reports whether the pod is still owed cleanup.
func (p *pass) advance(ctx context.Context, draft *store.Draft) (owed bool, err error) {
	if p.pod != nil {
		if err := p.Resolver.Tell(ctx, draft, p.pod); err != nil {
			return false, err
		}
	}
	if !draft.Exists() {
		draft.Record.Status.NoFinalizer = neverHeld(p.pod)
	}
	stopped, err := p.awaitStop(ctx, draft)
	if err != nil {
		return false, err
	}
	if owed, err = p.cleanUp(ctx, draft, stopped); err != nil {
		return false, err
	}
	if err := draft.Save(ctx); err != nil {
		return false, err
	}
	return owed, p.Hooks.Sweep(ctx, draft.Record)
}

func (p *pass) awaitStop(ctx context.Context, draft *store.Draft) (stopped bool, err error) {
	rec := draft.Record
	if rec.Status.StoppedAt != nil {
		return true, nil
	}
	seen := podrecord.Sighting{Pod: p.pod, Gone: p.gone, Now: p.now}
	if p.pod == nil || !kube.Exited(p.pod) {
		if seen.NodeLost, err = p.nodeLost(ctx, rec.Spec.NodeName); err != nil {
			return false, err
		}
	}
	p.absorb(draft)
	stopped, until := podrecord.AwaitStop(rec, seen)
	p.recheckAt(until)
	if overdue := podrecord.Overdue(rec); !stopped && p.now.Before(overdue) {
		p.recheckAt(overdue)
	}
	return stopped, nil
}

func (p *pass) nodeLost(ctx context.Context, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	node, err := kubeclient.Find[corev1.Node](ctx, p.Client, "", name)
	if err == nil && node == nil {
		node, err = kubeclient.Find[corev1.Node](ctx, p.Live, "", name)
	}
	if err != nil {
		return false, fmt.Errorf("reading node %s: %w", name, err)
	}
	return node == nil || kube.OutOfService(node), nil
}

// markRecorded keeps a pod that stays, such as a Job's, from being recorded again once its record has expired.
func (p *pass) markRecorded(ctx context.Context) error {
	if p.gone || (p.pod.DeletionTimestamp != nil && len(p.pod.Finalizers) == len(finalizer.Ours(p.pod))) {
		return nil
	}
	pod := p.metadata()
	pod.ResourceVersion = "" // We may just have changed it. The UID still guards against a successor.
	if err := kubeclient.Annotate(ctx, p.Client, pod, v1alpha1.AnnotationRecorded, new(string(p.ref.UID))); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("marking the pod as recorded: %w", err)
	}
	return nil
}
