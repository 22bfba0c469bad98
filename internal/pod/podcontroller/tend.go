package podcontroller

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
)

const (
	// dueRecheck is how often a pod that is due for removal is looked at while its policy is being deleted.
	dueRecheck = 5 * time.Second
	// dueLimit bounds that wait, since an owner may be stuck for good.
	dueLimit = 10 * time.Minute
	// falseAlarmAfter is how long past its grace period a pod must live for its termination to be void.
	falseAlarmAfter = 2 * time.Minute
)

// tend looks after a pod that is not ending.
func (p *pass) tend(ctx context.Context) error {
	if err := p.dropFalseAlarm(ctx); err != nil {
		return err
	}
	if _, stamped := p.pod.Annotations[v1alpha1.AnnotationStamp]; stamped {
		stamp := reason.StampOn(p.pod)
		if stamp == nil || p.now.Sub(stamp.At).Abs() >= reason.StampExpiry {
			return p.unstamp(ctx) // The change brings us back for the rest.
		}
		p.recheckAt(stamp.At.Add(reason.StampExpiry))
	}
	wanted, err := p.wantsFinalizer(ctx, p.Client)
	if err == nil && !wanted && p.held() {
		// The webhook that added it may have seen a newer policy than our cache has.
		wanted, err = p.wantsFinalizer(ctx, p.Live)
	}
	switch {
	case err != nil:
		return err
	case wanted && p.held():
		return p.noteOwnerGeneration(ctx)
	case wanted:
		// For a pod that was created before its policy had cleanup, or while we were down.
		return kubeclient.AddFinalizer(ctx, p.Client, p.metadata(), v1alpha1.FinalizerCleanup)
	}
	return p.release(ctx)
}

// unstamp removes the stamp of a delete that was denied.
func (p *pass) unstamp(ctx context.Context) error {
	if err := kubeclient.Annotate(ctx, p.Client, p.metadata(), v1alpha1.AnnotationStamp, nil); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the stamp of a delete that never came: %w", err)
	}
	return nil
}

// dropFalseAlarm deletes a record that began on the kubelet's word, where the
// kubelet did not go through with it. It forgets an eviction when it restarts.
// A hook that someone ran by hand leaves such a record too.
func (p *pass) dropFalseAlarm(ctx context.Context) error {
	drafts := p.containerDrafts()
	for i := range p.open {
		if p.open[i].Spec.Container == "" {
			drafts = append(drafts, p.Records.Edit(&p.open[i]))
		}
	}
	for _, draft := range drafts {
		// A container's record begins again at each restart, so its age says nothing.
		began := draft.Record.CreationTimestamp.Time
		if draft.Record.Spec.Container != "" {
			began = record.Began(draft.Record)
		}
		if void := began.Add(podrecord.Grace(draft.Record) + falseAlarmAfter); p.now.Before(void) {
			p.recheckAt(void)
		} else if err := draft.Delete(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) wantsFinalizer(ctx context.Context, reader client.Reader) (bool, error) {
	name := p.pod.Labels[v1alpha1.LabelPolicy]
	if name == "" {
		return false, nil
	}
	policy, err := kubeclient.Find[v1alpha1.TerminationPolicy](ctx, reader, p.pod.Namespace, name)
	if err != nil {
		return false, fmt.Errorf("reading TerminationPolicy %s: %w", name, err)
	}
	if policy == nil || len(policy.Spec.Cleanup) == 0 {
		return false, nil
	}
	deleted := policy.DeletionTimestamp
	switch {
	case deleted == nil:
		return true, nil
	case p.now.Before(deleted.Add(v1alpha1.Linger)):
		p.recheckAt(deleted.Add(v1alpha1.Linger))
		return true, nil
	case !p.held() || p.now.After(deleted.Add(dueLimit)):
		return false, nil
	}
	// The garbage collector can take longer than the linger to get through a large workload.
	e, err := p.Resolver.Evidence.Gather(ctx, p.pod)
	if err != nil {
		return false, err
	}
	p.recheckAt(p.now.Add(dueRecheck))
	return reason.Unwanted(e), nil
}
