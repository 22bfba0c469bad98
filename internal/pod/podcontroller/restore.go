package podcontroller

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/pod/podrecord"
)

// noteDeletedRecord keeps a deleted record whose prepare hooks may have begun. It alone knows what they have done, and what is to be undone.
func (r *Reconciler) noteDeletedRecord(_ context.Context, e event.TypedDeleteEvent[client.Object], q queue) {
	rec, ok := e.Object.(*v1alpha1.Termination)
	if !ok || !rec.Status.Preparing() || rec.Status.Preparation.TurnAt == nil {
		return
	}
	if seen := r.Pods.Get(rec.Spec.Subject.UID); !seen.Gone() {
		r.deleted.put(seen.Pod.UID, rec)
		q.Add(podrecord.RefOf(seen.Pod))
	}
}

// restoreRecord writes such a record again, over one that the owner's next try has begun and that has yet to get its turn.
func (p *pass) restoreRecord(ctx context.Context) (restored bool, err error) {
	rec := p.deleted.get(p.ref.UID)
	if rec == nil || p.state != stateRunning || !p.isOurs(rec) {
		p.deleted.forget(p.ref.UID)
		return false, nil
	}
	draft, err := p.Records.OpenLive(ctx, podrecord.Blank(p.ref, ""))
	if err != nil {
		return false, err
	}
	if fresh := draft.Record.Status.Preparation; !draft.Exists() || (fresh != nil && fresh.TurnAt == nil) {
		draft.Record.Spec, draft.Record.Status = rec.Spec, rec.Status
		if err := draft.Save(ctx); err != nil {
			return false, err
		}
	}
	p.deleted.forget(p.ref.UID)
	p.recheckAt(p.now)
	return true, nil
}
