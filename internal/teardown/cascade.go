package teardown

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/record"
)

// recascadeAfter spaces out the foreground deletes of one target.
const recascadeAfter = 5 * time.Second

func (p *pass) inForeground() bool { return finalizer.Has(p.target, metav1.FinalizerDeleteDependents) }

// podsStay reports whether there are pods that nothing is removing. A crash may have
// come between the record and the delete, and another background delete undoes ours.
func (p *pass) podsStay() bool {
	return !p.inForeground() && p.snapshot.NeedsDelete(!p.watch.cascaded.IsZero() && p.watch.refusal == nil)
}

func (p *pass) deleteLost(t *teardown) bool {
	return t.stage() == v1alpha1.TeardownPods && t.Record.Status.CascadedAt.Time.Before(p.leadingSince) && p.podsStay()
}

// beginPodsWait starts the clock of podsTimeout for all of the target's policies, and deletes the target
// again in the foreground. Under the background delete that it got, its pods would run for as long as it has our finalizer.
func (p *pass) beginPodsWait(ctx context.Context) error {
	for _, t := range p.open {
		if t.stage() == v1alpha1.TeardownBeforeEnded || p.deleteLost(t) {
			t.Record.Status.Stage, t.Record.Status.CascadedAt = v1alpha1.TeardownPods, record.Instant(p.now)
			record.Wait(t.Record, v1alpha1.PhaseStopping, "the pods are being deleted", t.podsDeadline())
		}
	}
	if p.inForeground() || !p.target.ownsPods() || !slices.ContainsFunc(p.open, (*teardown).cascadedByUs) {
		return nil
	}
	// Stored first, so that a later pass does not mistake our foreground delete for the user's.
	if err := p.save(ctx); err != nil {
		return err
	}
	return p.cascade(ctx)
}

func (p *pass) cascadeAgain(ctx context.Context) error {
	if !p.podsStay() {
		return nil
	}
	p.recheckBy(p.now.Add(recascadeAfter))
	if p.now.Sub(p.watch.cascaded) < recascadeAfter {
		return nil
	}
	return p.cascade(ctx)
}

// cascade does not treat a refusal as an error: an admission policy may refuse us for good, and podsTimeout must still end the wait.
func (p *pass) cascade(ctx context.Context) error {
	err := p.deleteInForeground(ctx)
	if kube.IsStale(err) {
		return err
	}
	p.watch.cascaded, p.watch.refusal = p.now, err
	return nil
}

func (p *pass) deleteInForeground(ctx context.Context) error {
	target := p.target.PartialObjectMetadata
	if !finalizer.CascadedByUs(target) && slices.ContainsFunc(p.open, (*teardown).cascadedByUs) {
		if err := kubeclient.Annotate(ctx, p.client, target, v1alpha1.AnnotationCascaded, new(string(target.UID))); err != nil {
			return err
		}
	}
	// The version guards against an orphan delete since our read, which this one would override.
	unchanged := client.Preconditions{UID: &target.UID, ResourceVersion: &target.ResourceVersion}
	if err := p.client.Delete(ctx, target.DeepCopy(), unchanged, client.PropagationPolicy(metav1.DeletePropagationForeground)); err != nil {
		return fmt.Errorf("deleting %s in the foreground: %w", p.target.ref(), err)
	}
	target.Finalizers = append(target.Finalizers, metav1.FinalizerDeleteDependents)
	return nil
}
