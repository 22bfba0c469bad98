package expiry

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/policy/lookup"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason/deletenote"
)

const sweepPeriod = time.Minute

// Bookkeeping removes the policy revisions and the delete notes that nothing needs any more.
type Bookkeeping struct {
	// Client reads from the cache.
	Client          client.Client
	Live            client.Reader
	Clock           clock.PassiveClock
	SystemNamespace string

	// unused holds the revisions that nothing needed at the last sweep.
	unused sets.Set[string]
}

// Start sweeps until ctx ends.
func (b *Bookkeeping) Start(ctx context.Context) error {
	sweep := func(ctx context.Context) error { return errors.Join(b.sweepRevisions(ctx), b.sweepNotes(ctx)) }
	return periodic.Loop{Sync: sweep, Period: sweepPeriod, Failure: "Could not remove outdated bookkeeping"}.Start(ctx)
}

// sweepRevisions deletes a revision that is unused at two sweeps in a row. A
// termination that has just begun under it may have no record yet.
func (b *Bookkeeping) sweepRevisions(ctx context.Context) error {
	var revisions appsv1.ControllerRevisionList
	if err := b.Client.List(ctx, &revisions, client.InNamespace(b.SystemNamespace), client.MatchingLabels{v1alpha1.LabelState: revision.State}); err != nil {
		return fmt.Errorf("listing revisions: %w", err)
	}
	used, err := b.usedRevisions(ctx)
	if err != nil {
		return err
	}
	before := b.unused
	b.unused = sets.New[string]()
	var errs []error
	for _, stored := range revisions.Items {
		switch {
		case used.Has(stored.Name):
		case before.Has(stored.Name):
			errs = append(errs, client.IgnoreNotFound(b.Client.Delete(ctx, &stored)))
		default:
			b.unused.Insert(stored.Name)
		}
	}
	return errors.Join(errs...)
}

func (b *Bookkeeping) usedRevisions(ctx context.Context) (sets.Set[string], error) {
	policies, err := lookup.All(ctx, b.Client, metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	var records v1alpha1.TerminationList
	if err := b.Client.List(ctx, &records, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing records: %w", err)
	}
	used := sets.New[string]()
	for _, policy := range policies {
		used.Insert(revision.Name(policy, policy.GetGeneration()))
	}
	for i := range records.Items {
		if rec := &records.Items[i]; !rec.Status.Phase.Finished() {
			used.Insert(revision.Name(&metav1.ObjectMeta{UID: rec.Spec.PolicyRef.UID}, rec.Spec.PolicyRef.Generation))
		}
	}
	return used, nil
}

func (b *Bookkeeping) sweepNotes(ctx context.Context) error {
	var configMaps corev1.ConfigMapList
	if err := b.Live.List(ctx, &configMaps, client.InNamespace(b.SystemNamespace), client.MatchingLabels{v1alpha1.LabelState: deletenote.State}); err != nil {
		return fmt.Errorf("listing the delete notes: %w", err)
	}
	var errs []error
	for _, configMap := range configMaps.Items {
		written := configMap.CreationTimestamp.Time
		if note := deletenote.Decode(&configMap); note != nil {
			written = note.At
		}
		if b.Clock.Since(written) > deletenote.Lifetime {
			err := b.Client.Delete(ctx, &configMap, client.Preconditions{ResourceVersion: &configMap.ResourceVersion})
			errs = append(errs, client.IgnoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}
