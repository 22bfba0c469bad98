// Package resolver opens the record of a pod with its notice decided. The notice
// endpoint and the controller both go through it, and whichever stores the
// record first has fixed the notice for the other.
package resolver

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/notice"
)

// Resolver decides notices and begins records.
type Resolver struct {
	Evidence  evidence.Gatherer
	Revisions revision.Store
	Clock     clock.PassiveClock
}

// Decide gives the verdict for a pod: from its stamp if that counts, and
// otherwise from its conditions, owners and events. container is the one whose
// hook is asking, if one is.
func (t Resolver) Decide(ctx context.Context, pod *corev1.Pod, container string) (podrecord.Beginning, error) {
	b := podrecord.Beginning{Pod: pod, Stamp: reason.Stamped(pod), Now: t.Clock.Now()}
	b.Owners, _ = evidence.Lineage(pod)
	if owner := evidence.Controller(pod); owner != nil && (len(b.Owners) == 0 || b.Owners[0].Kind != owner.Kind) {
		b.Owners = []v1alpha1.Owner{*owner}
	}
	if b.Stamp != nil {
		b.Verdict = reason.FromStamp(b.Stamp)
		if b.Verdict.Reason != notice.ReasonUnknown {
			return b, nil
		}
		// The webhook may have run out of time. What the owner's state proves holds whoever deleted the pod.
		if e, err := t.Evidence.Gather(ctx, pod); err == nil && reason.Unwanted(e) {
			b.Verdict = reason.Decide(e)
			b.Verdict.Actor = b.Stamp.Actor
		}
		return b, nil
	}
	e, err := t.Evidence.Gather(ctx, pod)
	if err == nil && !kube.Ending(pod) {
		e.Events, err = t.Evidence.Events(ctx, pod)
	}
	if err != nil {
		return b, fmt.Errorf("finding out why pod %s is ending: %w", client.ObjectKeyFromObject(pod), err)
	}
	e.Container = container
	b.Verdict = reason.Decide(e)
	return b, nil
}

// Tell puts the notice into the draft of a pod that is ending. It begins a new
// record, and lets one leave Unknown for as long as the containers are waited for.
func (t Resolver) Tell(ctx context.Context, draft *store.Draft, pod *corev1.Pod) error {
	if draft.Exists() && (!podrecord.IsUnknown(draft.Record) || draft.Record.Status.StoppedAt != nil) {
		return nil
	}
	b, err := t.Decide(ctx, pod, "")
	if err != nil {
		return err
	}
	if draft.Exists() {
		podrecord.Refine(draft.Record, b.Verdict)
		return nil
	}
	return t.Begin(ctx, draft, b)
}

// Begin starts the draft's record under the pod's policy as it stands.
func (t Resolver) Begin(ctx context.Context, draft *store.Draft, b podrecord.Beginning) (err error) {
	if b.Policy, err = t.Policy(ctx, b.Pod.Namespace, b.Pod.Labels[v1alpha1.LabelPolicy]); err != nil {
		return err
	}
	podrecord.Begin(draft.Record, b)
	return nil
}

// Spec returns the version of the policy that a record is pinned to, or nil if the policy is gone.
// A record can only choose among the policies of its pod's own namespace.
func (t Resolver) Spec(ctx context.Context, rec *v1alpha1.Termination) (*v1alpha1.TerminationPolicySpec, error) {
	ref := rec.Spec.PolicyRef
	policy, err := t.Policy(ctx, rec.Spec.Subject.Namespace, ref.Name)
	if err == nil && policy != nil && policy.UID == ref.UID && policy.Generation < ref.Generation {
		// A retry has pinned a version that the cache has yet to see.
		policy, err = kubeclient.Find[v1alpha1.TerminationPolicy](ctx, t.Evidence.Live, policy.Namespace, policy.Name)
	}
	if err != nil || policy == nil {
		return nil, err
	}
	spec, err := revision.AsOf(ctx, t.Revisions, policy, policy.Spec, ref)
	return &spec, err
}

// Policy returns a policy, or nil. It believes the cache that one exists, but not that one does not.
func (t Resolver) Policy(ctx context.Context, namespace, name string) (*v1alpha1.TerminationPolicy, error) {
	if name == "" {
		return nil, nil
	}
	policy, err := kubeclient.Find[v1alpha1.TerminationPolicy](ctx, t.Evidence.Cached, namespace, name)
	if err == nil && policy == nil {
		policy, err = kubeclient.Find[v1alpha1.TerminationPolicy](ctx, t.Evidence.Live, namespace, name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading TerminationPolicy %s/%s: %w", namespace, name, err)
	}
	return policy, nil
}
