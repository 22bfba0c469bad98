package record

import (
	"time"

	"postlude.dev/postlude/api/v1alpha1"
)

// DrainRetriesFor bounds the time for which a drain is told that its pod has gone. It takes that for success.
const DrainRetriesFor = 30 * time.Second

// DrainRetriesUntil is until when a drain that was refused the record's pod may
// still be asking for it by name. It is zero if none was refused, or the pod has stayed.
func DrainRetriesUntil(rec *v1alpha1.Termination) time.Time {
	p := rec.Status.Preparation
	if p == nil || p.EvictionRefusedAt == nil || rec.Status.Phase == v1alpha1.PhaseCancelled || p.CalledOff != "" {
		return time.Time{}
	}
	return Began(rec).Add(DrainRetriesFor)
}
