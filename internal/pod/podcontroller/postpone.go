package podcontroller

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
)

// How long a record's write is put off, in the hope that the record will be finished by then.
const (
	// quickStop is counted from the pod's deletion. A kubelet takes up to 2 s to report a prompt exit.
	quickStop = 3 * time.Second
	// quickCall is counted from the start of the call.
	quickCall = 2 * time.Second
)

// recordsByPod holds copies of records in memory.
type recordsByPod struct {
	mu    sync.Mutex
	byPod map[types.UID]*v1alpha1.Termination
}

func (r *recordsByPod) get(pod types.UID) *v1alpha1.Termination {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byPod[pod].DeepCopy()
}

func (r *recordsByPod) put(pod types.UID, rec *v1alpha1.Termination) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byPod == nil {
		r.byPod = map[types.UID]*v1alpha1.Termination{}
	}
	r.byPod[pod] = rec.DeepCopy()
}

func (r *recordsByPod) forget(pod types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byPod, pod)
}

// openRecord returns the pod's record with the changes that were put off, unless another writer has come first.
func (p *pass) openRecord(ctx context.Context) (*store.Draft, error) {
	draft, err := p.Records.Open(ctx, podrecord.Blank(p.ref, ""))
	if err != nil {
		return nil, err
	}
	if rec := p.postponed.get(p.ref.UID); rec != nil && rec.ResourceVersion == draft.Record.ResourceVersion {
		draft.Record = rec
	} else {
		p.postponed.forget(p.ref.UID)
	}
	return draft, nil
}

// postpone keeps the record in memory for now, and reports whether it did. The next leader must be able to work all of it
// out again: our finalizer keeps the pod with its exit codes, no agent has anything to add, and the reason is stored already.
func (p *pass) postpone(c stages) bool {
	until := postponeUntil(c.Record, c.Exists(), c.cleanup, p.now)
	if until.IsZero() || !p.hasFinalizer() || podrecord.HasAgent(p.pod) || c.Record.Status.Notice.Reason != p.storedReason {
		return false
	}
	p.postponed.put(p.ref.UID, c.Record)
	p.recheckAt(until)
	return true
}

// postponeUntil returns when a record has to be written, or zero for now. It waits only for the stop and for the
// first try of a first hook that is a call and runs whatever the reason. A call may be sent twice in any case, whereas a
// Job must not start twice, and a hook that a changed notice withdraws must be known to have begun.
// The end of a preparation is written at once, since its hooks are stopped by the stored record.
func postponeUntil(rec *v1alpha1.Termination, stored bool, hooks []v1alpha1.Hook, now time.Time) time.Time {
	if len(hooks) == 0 || hooks[0].HTTP == nil || hooks[0].When != nil || rec.Status.Preparation != nil {
		return time.Time{}
	}
	within := func(limit time.Duration, began time.Time) time.Time {
		if now.Sub(began).Abs() >= limit {
			return time.Time{}
		}
		return began.Add(limit)
	}
	missed := slices.ContainsFunc(rec.Status.Actions, v1alpha1.Action.FailsRecord)
	switch call := record.FindAction(rec, v1alpha1.StageCleanup, "", hooks[0].Name); {
	case missed:
	case rec.Status.Phase == v1alpha1.PhaseStopping && !stored:
		return within(quickStop, record.Began(rec))
	case call != nil && call.Attempts == 1 && driver.InFlight(call):
		return within(quickCall, call.StartedAt.Time)
	}
	return time.Time{}
}
