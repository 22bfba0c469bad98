package noticeserver

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/record/store"
)

// storeTimeout limits a write that outlives its request.
const storeTimeout = 10 * time.Second

// conflictBackoff is for a record that several containers and the controller write at once.
var conflictBackoff = wait.Backoff{Steps: 12, Duration: 5 * time.Millisecond, Factor: 1.5, Jitter: 1}

// change edits a draft, and says whether to store it.
type change func(*store.Draft) (save bool, err error)

// update changes a record, and on a conflict reads it from the API server and tries again.
func (s *Server) update(ctx context.Context, blank *v1alpha1.Termination, change change) (*v1alpha1.Termination, error) {
	open := s.Records.Open
	var draft *store.Draft
	err := retry.OnError(conflictBackoff, kube.IsStale, func() (err error) {
		if draft, err = open(ctx, blank); err != nil {
			return err
		}
		open = s.Records.OpenLive
		if save, err := change(draft); err != nil || !save {
			return err
		}
		return draft.Save(ctx)
	})
	if err != nil {
		return nil, err
	}
	return draft.Record, nil
}

// updateWithin is update, except that it lets the write go on once ctx has ended. It then returns
// the record as it is being stored, which another writer may yet contradict, and stored is false.
func (s *Server) updateWithin(ctx context.Context, blank *v1alpha1.Termination, change change) (rec *v1alpha1.Termination, stored bool, err error) {
	type outcome struct {
		rec *v1alpha1.Termination
		err error
	}
	done, drafted := make(chan outcome, 1), make(chan *v1alpha1.Termination, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
		defer cancel()
		rec, err := s.update(ctx, blank, func(draft *store.Draft) (save bool, err error) {
			if save, err = change(draft); save && err == nil && len(drafted) == 0 {
				drafted <- draft.Record.DeepCopy()
			}
			return save, err
		})
		done <- outcome{rec, err}
	}()
	select {
	case result := <-done:
		return result.rec, true, result.err
	case <-ctx.Done():
	}
	select {
	case result := <-done:
		return result.rec, true, result.err
	case rec := <-drafted:
		return rec, false, nil
	}
}
