package podcontroller

import (
	"context"

	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/record/store"
)

// containerDrafts opens the unfinished records of single containers.
func (p *pass) containerDrafts() []*store.Draft {
	var drafts []*store.Draft
	for i := range p.open {
		rec := &p.open[i]
		ours := rec.Name == podrecord.Blank(p.ref, rec.Spec.Container).Name &&
			(rec.Namespace == p.ref.Namespace || rec.Namespace == p.Resolver.Revisions.SystemNamespace)
		if draft := p.Records.Edit(rec); ours && rec.Spec.Container != "" && !draft.Record.Status.Phase.Finished() {
			drafts = append(drafts, draft)
		}
	}
	return drafts
}

// followRestarts finishes the records of containers whose run is over.
func (p *pass) followRestarts(ctx context.Context) error {
	for _, draft := range p.containerDrafts() {
		rec := draft.Record
		if p.pod != nil {
			podrecord.AwaitRestart(rec, p.pod, p.now)
		}
		absorbable := podrecord.IsUnknown(rec) && p.pod != nil && !p.unlabelled
		if p.gone && !absorbable && !rec.Status.Phase.Finished() {
			podrecord.GiveUpRestart(rec, p.now)
		}
		if err := draft.Save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// absorb copies the stops for an Unknown reason into the record of a pod that
// has stopped. It returns their records, to be deleted once that is stored.
func (p *pass) absorb(draft *store.Draft) []*store.Draft {
	var parts []*store.Draft
	for _, part := range p.containerDrafts() {
		if podrecord.IsUnknown(part.Record) {
			podrecord.Absorb(draft.Record, part.Record, p.pod)
			parts = append(parts, part)
		}
	}
	return parts
}
