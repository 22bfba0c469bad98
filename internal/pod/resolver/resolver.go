// Package resolver finds out why a pod is ending and begins its record. The notice
// server and the pod controller both use it, and whichever stores the
// record first has fixed the notice for the other.
package resolver

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/internal/pod/tracker"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/reason/evidence"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/notice"
)

// Resolver decides notices and begins records.
type Resolver struct {
	Evidence  evidence.Gatherer
	Revisions revision.Store
	Stamps    stampstore.Store
	Pods      *tracker.Pods
	// Secret returns the key of [binding.Prove].
	Secret func() []byte
	Clock  clock.PassiveClock
}

// Resolve returns the verdict for a pod: from its stamp if that is valid, and
// otherwise from its conditions, owners and events. container is the one whose
// agent is asking, if one is.
func (r Resolver) Resolve(ctx context.Context, pod *corev1.Pod, container string) (podrecord.Beginning, error) {
	stamp, err := r.Stamps.Find(ctx, pod)
	if err != nil {
		return podrecord.Beginning{}, fmt.Errorf("finding the stamp of pod %s: %w", client.ObjectKeyFromObject(pod), err)
	}
	b := podrecord.Beginning{Pod: pod, Stamp: stamp, Owners: ownersOf(pod), Now: r.Clock.Now()}
	if b.Stamp != nil {
		b.Verdict = reason.FromStamp(b.Stamp)
		if b.Verdict.Reason != notice.ReasonUnknown {
			return b, nil
		}
		// The webhook may have run out of time. What the owner's state proves holds whoever deleted the pod.
		if e, err := r.Evidence.Gather(ctx, pod); err == nil && reason.Unwanted(e) {
			b.Verdict = reason.Decide(e)
			b.Verdict.Actor = b.Stamp.Actor
		}
		return b, nil
	}
	e, err := r.Evidence.Gather(ctx, pod)
	if err == nil && !kube.Ending(pod) {
		e.Events, err = r.Evidence.Events(ctx, pod)
	}
	if err != nil {
		return b, fmt.Errorf("finding out why pod %s is ending: %w", client.ObjectKeyFromObject(pod), err)
	}
	e.Container = container
	b.Verdict = reason.Decide(e)
	return b, nil
}

// GoesForGood reports whether a pod that has been deleted, with or without a policy, is known to get no successor.
func (r Resolver) GoesForGood(ctx context.Context, pod *corev1.Pod) (bool, error) {
	b, err := r.Resolve(ctx, pod, "")
	if err != nil || b.Verdict.Intention == notice.IntentionNoRestart {
		return err == nil, err
	}
	e, err := r.Evidence.Gather(ctx, pod) // Its owner may have given its place up since.
	if err != nil {
		return false, fmt.Errorf("finding out whether pod %s gets a successor: %w", client.ObjectKeyFromObject(pod), err)
	}
	return reason.Unwanted(e) && reason.Decide(e).Intention == notice.IntentionNoRestart, nil
}

// ownersOf returns the owners that a pod was created under, unless another kind has adopted it.
func ownersOf(pod *corev1.Pod) []v1alpha1.Owner {
	owners, _ := evidence.Lineage(pod)
	if owner := evidence.Controller(pod); owner != nil && (len(owners) == 0 || owners[0].Kind != owner.Kind) {
		return []v1alpha1.Owner{*owner}
	}
	return owners
}

// complete adds the pod's policy. It also traces the owners of a pod that is older than its policy, and so has no note of them.
func (r Resolver) complete(ctx context.Context, b *podrecord.Beginning) (err error) {
	if _, noted := evidence.Lineage(b.Pod); !noted && len(b.Owners) == 1 && (b.Owners[0].Kind == "ReplicaSet" || b.Owners[0].Kind == "Job") {
		// They only label the record, which is not worth holding up.
		if owners, err := r.Evidence.Trace(ctx, b.Pod); err == nil {
			b.Owners = slices.DeleteFunc(owners, func(o v1alpha1.Owner) bool { return o.UID == "" })
		}
	}
	b.Policy, err = r.PolicyOf(ctx, b.Pod, r.Evidence.Reader())
	return err
}

// SetNotice puts the notice into the draft of a pod that is ending. It begins a new
// record, and replaces an Unknown reason for as long as the containers are waited for.
// unsaved reports that the reason is new and in no stamp, so that only saving the draft keeps it.
func (r Resolver) SetNotice(ctx context.Context, draft *store.Draft, pod *corev1.Pod) (unsaved bool, err error) {
	began := podrecord.StopBegan(draft.Record)
	if began && (!podrecord.IsUnknown(draft.Record) || draft.Record.Status.StoppedAt != nil) {
		return false, nil
	}
	b, err := r.Resolve(ctx, pod, "")
	if err != nil {
		return false, err
	}
	if began {
		podrecord.Refine(draft.Record, b.Verdict)
		return !podrecord.IsUnknown(draft.Record), nil
	}
	return !b.Stamped(), r.Begin(ctx, draft, b)
}

// Begin starts the draft's record under the pod's current policy.
func (r Resolver) Begin(ctx context.Context, draft *store.Draft, b podrecord.Beginning) error {
	if err := r.complete(ctx, &b); err != nil {
		return err
	}
	podrecord.Begin(draft.Record, b)
	return nil
}

// Identify returns the policy and the owners of a pod that lives on, for the record of one of its containers.
func (r Resolver) Identify(ctx context.Context, pod *corev1.Pod) (b podrecord.Beginning, err error) {
	b = podrecord.Beginning{Pod: pod, Owners: ownersOf(pod), Now: r.Clock.Now()}
	err = r.complete(ctx, &b)
	return b, err
}

// Recheck checks a record's revocable notice against the API server. It returns
// the verdict that replaces it if the pod's place is wanted again, and otherwise nil.
// pod is nil if it has gone.
func (r Resolver) Recheck(ctx context.Context, rec *v1alpha1.Termination, pod *corev1.Pod) (*reason.Verdict, error) {
	pod = withFormerOwner(rec, pod)
	gatherer := r.Evidence
	if _, recorded := evidence.Lineage(pod); recorded {
		gatherer.Notes = nil // Only the chain of owners matters here, and the pod has that.
	}
	e, err := gatherer.Gather(ctx, pod)
	if err != nil {
		return nil, fmt.Errorf("checking whether the place of pod %s is wanted again: %w", pod.Name, err)
	}
	return reason.WantedAgain(e, record.Notice(rec, nil)), nil
}

// withFormerOwner returns the pod under the owner that it had, since an orphan delete takes the reference away.
func withFormerOwner(rec *v1alpha1.Termination, pod *corev1.Pod) *corev1.Pod {
	if pod == nil {
		subject := rec.Spec.Subject
		pod = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: subject.Namespace, Name: subject.Name, UID: subject.UID},
			Spec:       corev1.PodSpec{NodeName: rec.Spec.NodeName},
		}
	}
	if len(pod.OwnerReferences) > 0 || len(rec.Status.Owners) == 0 {
		return pod
	}
	owned, owner := *pod, rec.Status.Owners[0]
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	return &owned
}
