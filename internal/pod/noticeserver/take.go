package noticeserver

import (
	"context"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/wire/plan"
)

// Take implements [Backend].
func (d *Server) Take(ctx context.Context, ref podrecord.Ref, report plan.Report) error {
	if report.NoticeID != string(ref.UID) {
		if taken, err := d.takeForContainer(ctx, ref, report); taken || err != nil {
			return err
		}
		// The agent made its own id, having had no answer in time. If the pod is ending, that is what it saw.
	}
	_, err := d.update(ctx, podrecord.Blank(ref, ""), func(draft *store.Draft) (save bool, err error) {
		if !draft.Exists() {
			if begun, err := d.begin(ctx, draft, ref, report.Container); err != nil || !begun {
				return false, err
			}
		}
		podrecord.Apply(draft.Record, report, d.Clock.Now())
		return true, nil
	})
	return err
}

// begin gives a report its record. It returns false where there is none to give.
func (d *Server) begin(ctx context.Context, draft *store.Draft, ref podrecord.Ref, container string) (begun bool, err error) {
	pod, err := d.find(ctx, ref)
	if err != nil {
		return false, err
	}
	if pod != nil {
		if err := checkContainer(pod, container); err != nil {
			return false, err
		}
		if kube.Ending(pod) && recorded(pod) {
			return true, d.Resolver.Tell(ctx, draft, pod)
		}
	}
	// The other replica may just have stored one.
	live, err := d.Records.OpenLive(ctx, draft.Record)
	if err != nil {
		return false, err
	}
	*draft = *live
	return live.Exists(), nil
}

func (d *Server) takeForContainer(ctx context.Context, ref podrecord.Ref, report plan.Report) (taken bool, err error) {
	blank := podrecord.Blank(ref, report.Container)
	_, err = d.update(ctx, blank, func(draft *store.Draft) (save bool, err error) {
		if draft.Record.Status.Notice.ID != report.NoticeID {
			// The other replica may just have begun it.
			live, err := d.Records.OpenLive(ctx, blank)
			if err != nil {
				return false, err
			}
			*draft = *live
		}
		if taken = draft.Exists() && draft.Record.Status.Notice.ID == report.NoticeID; taken {
			podrecord.Apply(draft.Record, report, d.Clock.Now())
		}
		return taken, nil
	})
	return taken, err
}
