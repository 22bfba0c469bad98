package teardown

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/record/store"
	"postlude.dev/postlude/internal/teardown/history"
	"postlude.dev/postlude/notice"
)

// teardown is what one policy owes one deleted target.
type teardown struct {
	*store.Draft
	policy *v1alpha1.TeardownPolicy
	// spec is the policy's as it stood when the teardown began.
	spec v1alpha1.TeardownPolicySpec
}

// owes reports whether a policy that selects a deleted target was in force at
// its delete. Only stored times count, so that downtime changes nothing.
func owes(policy *v1alpha1.TeardownPolicy, target *metav1.PartialObjectMetadata) bool {
	deleted := target.DeletionTimestamp.Time
	return !policy.CreationTimestamp.After(deleted) && binding.InForce(policy, deleted)
}

func subjectOf(target *metav1.PartialObjectMetadata) v1alpha1.Subject {
	return v1alpha1.Subject{APIVersion: target.APIVersion, Kind: target.Kind, Namespace: target.Namespace, Name: target.Name, UID: target.UID}
}

func blankRecord(policy *v1alpha1.TeardownPolicy, target *metav1.PartialObjectMetadata) *v1alpha1.Termination {
	return record.New(v1alpha1.TerminationSpec{
		Subject: subjectOf(target),
		PolicyRef: v1alpha1.PolicyReference{
			Kind: v1alpha1.KindTeardownPolicy, Namespace: policy.Namespace, Name: policy.Name, UID: policy.UID, Generation: policy.Generation,
		},
		TTL: policy.Spec.RecordTTL,
	})
}

// teardownsOf returns the teardowns that a deleted target is owed, finished ones too.
func (r *Reconciler) teardownsOf(ctx context.Context, target *metav1.PartialObjectMetadata, h history.History) ([]*teardown, error) {
	policies, err := r.candidates(ctx, target)
	if err != nil {
		return nil, err
	}
	var owed []*teardown
	for _, policy := range policies {
		if !owes(policy, target) {
			continue
		}
		t := &teardown{policy: policy}
		if t.Draft, err = r.Records.Open(ctx, blankRecord(policy, target)); err != nil {
			return nil, err
		}
		if ref := t.Record.Spec.PolicyRef; ref.Generation > policy.Generation {
			// A retry has pinned a version that the cache has yet to show.
			live, err := kubeclient.Find[v1alpha1.TeardownPolicy](ctx, r.live, policy.Namespace, policy.Name)
			if err != nil {
				return nil, err
			} else if live != nil && live.UID == policy.UID {
				policy, t.policy = live, live
			}
		}
		if err := revision.Save(ctx, r.Revisions, policy, policy.Spec); err != nil {
			return nil, err
		}
		if t.spec, err = revision.AsOf(ctx, r.Revisions, policy, policy.Spec, t.Record.Spec.PolicyRef); err != nil {
			return nil, err
		}
		// Whatever a record says, only a policy runs that selects the target, or that we saw select it.
		if metawatch.Targeted(policy.Namespace, t.spec.Target).Matches(target) || slices.Contains(h.SelectedBy, policy.UID) {
			owed = append(owed, t)
		}
	}
	return owed, nil
}

// candidates lists the policies that select the target, and those that did when its teardown began.
func (r *Reconciler) candidates(ctx context.Context, target *metav1.PartialObjectMetadata) ([]*v1alpha1.TeardownPolicy, error) {
	policies, err := r.policiesOf(ctx, target)
	if err != nil {
		return nil, err
	}
	records, err := openRecords(ctx, r.client, metawatch.RefOf(target))
	if err != nil {
		return nil, err
	}
	for i := range records {
		ref := records[i].Spec.PolicyRef
		policy, err := kubeclient.Find[v1alpha1.TeardownPolicy](ctx, r.client, ref.Namespace, ref.Name)
		if err != nil {
			return nil, err
		}
		if policy != nil {
			policies = append(policies, policy)
		}
	}
	slices.SortFunc(policies, func(a, b *v1alpha1.TeardownPolicy) int { return strings.Compare(string(a.UID), string(b.UID)) })
	return slices.CompactFunc(policies, func(a, b *v1alpha1.TeardownPolicy) bool { return a.UID == b.UID }), nil
}

func (t *teardown) sequence() needs.Sequence { return needs.OfTeardown(t.spec).WithOwed(t.Record) }

func (t *teardown) finished() bool { return t.Record.Status.Phase.Finished() }

// stage is empty once the teardown has finished.
func (t *teardown) stage() v1alpha1.TeardownStage { return t.Record.Status.Stage }

func inStage(stages ...v1alpha1.TeardownStage) func(*teardown) bool {
	return func(t *teardown) bool { return slices.Contains(stages, t.stage()) }
}

// holding reports whether a before hook with onFailure: Hold has begun or holds the target, and has not succeeded.
func (t *teardown) holding() bool {
	return t.Record.Status.Phase == v1alpha1.PhaseHeld || slices.ContainsFunc(t.Record.Status.Actions, func(a v1alpha1.Action) bool {
		holds := func(h v1alpha1.Hook) bool { return h.Name == a.Name && h.OnFailure == v1alpha1.HookHold }
		return a.Stage == v1alpha1.StageBefore && a.Attempts > 0 && a.Result.Open() && slices.ContainsFunc(t.spec.Before, holds)
	})
}

// doubt says why it is not safe to run the hooks, or returns "".
func (t *teardown) doubt() string {
	if t.Record.Status.Cascade != v1alpha1.CascadeUnknown {
		return ""
	}
	return "the cascade of the target's delete could not be established, so its pods may live on under another owner"
}

// podsWentFirst says why the pods do not wait for the before hooks, or returns "".
func (t *teardown) podsWentFirst() string {
	switch status := t.Record.Status; {
	case status.Notice.Reason == string(notice.ReasonNamespaceDeletion):
		return "the namespace was deleted, which removes the pods first"
	case status.Cascade == metav1.DeletePropagationForeground:
		return "the target was deleted in the foreground, which removes the pods first"
	}
	return ""
}

func (t *teardown) cascadedByUs() bool {
	return t.Record.Status.CascadedAt != nil && t.podsWentFirst() == ""
}

func (t *teardown) podsDeadline() time.Time {
	return t.Record.Status.CascadedAt.Add(t.spec.PodsTimeout.Or(v1alpha1.DefaultPodsTimeout))
}
