package teardown

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/keep"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/metawatch"
	"postlude.dev/postlude/internal/kube/requeue"
	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/policy/revision"
	"postlude.dev/postlude/internal/record"
)

// lingerRecheck is how often a deleted policy looks at what it still waits for.
const lingerRecheck = 500 * time.Millisecond

// pendingRecheck is how often a policy looks whether its targets' histories have been stored.
const pendingRecheck = 200 * time.Millisecond

// inForce reports whether the policy applies to a delete at this time.
func inForce(policy *v1alpha1.TeardownPolicy, at time.Time) bool {
	return policy.DeletionTimestamp == nil || at.Before(lingerEnd(policy))
}

func lingerEnd(policy *v1alpha1.TeardownPolicy) time.Time {
	return policy.DeletionTimestamp.Add(v1alpha1.Linger)
}

// policyReconciler keeps a policy's status, revision and finalizer.
type policyReconciler struct {
	Deps
	client    client.Client
	histories *historyStore
}

func (p *policyReconciler) selecting(ctx context.Context, object *metav1.PartialObjectMetadata) []reconcile.Request {
	policies, _ := p.policiesOf(ctx, p.client, object) // The cache fails only as we stop.
	var requests []reconcile.Request
	for _, policy := range policies {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(policy)})
	}
	return requests
}

// Reconcile implements [reconcile.Reconciler].
func (p *policyReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	policy, err := kubeclient.Find[v1alpha1.TeardownPolicy](ctx, p.client, request.Namespace, request.Name)
	if err != nil || policy == nil {
		return reconcile.Result{}, err
	}
	return requeue.Result(p.reconcile(ctx, policy))
}

func (p *policyReconciler) reconcile(ctx context.Context, policy *v1alpha1.TeardownPolicy) (recheckIn time.Duration, err error) {
	if err := kubeclient.AddFinalizer(ctx, p.client, policy, v1alpha1.FinalizerPolicy); err != nil || !finalizer.Has(policy, v1alpha1.FinalizerPolicy) {
		return 0, err
	}
	if err := revision.Save(ctx, p.Revisions, policy, policy.Spec); err != nil {
		return 0, err
	}
	kept, err := p.Keep.Standing(ctx, policy)
	if err != nil {
		return 0, err
	}
	targets, err := p.selectTargets(ctx, policy)
	if metawatch.IsUnavailable(err) {
		kept.Reason, kept.Message, kept.RecheckIn = v1alpha1.ReasonKindUnavailable, err.Error(), metawatch.UnavailableRecheck
	} else if err != nil {
		return 0, err
	}
	if policy.DeletionTimestamp == nil {
		if kept.Reason == "" {
			if kept, err = p.standingOf(ctx, targets); err != nil {
				return 0, err
			}
		}
		return kept.RecheckIn, p.report(ctx, policy, targets, readiness(policy, targets, kept))
	}
	awaited, err := p.awaited(ctx, policy, targets, kept)
	if err != nil {
		return 0, err
	}
	if awaited == "" {
		return 0, kubeclient.RemoveFinalizers(ctx, p.client, policy, v1alpha1.FinalizerPolicy)
	}
	deleting := metav1.Condition{Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonDeleting, Message: "The policy is deleted, and stays " + awaited}
	return max(time.Until(lingerEnd(policy)), lingerRecheck), p.report(ctx, policy, targets, deleting)
}

// standingOf says which living target, if any, is not yet prepared for its delete.
func (p *policyReconciler) standingOf(ctx context.Context, targets []*metav1.PartialObjectMetadata) (keep.Standing, error) {
	for _, target := range targets {
		_, stored, err := p.histories.of(ctx, target)
		if err != nil {
			return keep.Standing{}, err
		}
		if target.DeletionTimestamp == nil && (!isHeld(target) || !stored) {
			message := fmt.Sprintf("%s does not have its finalizer yet, or its pods have yet to be read", metawatch.RefOf(target))
			return keep.Standing{Reason: v1alpha1.ReasonPending, Message: message, RecheckIn: pendingRecheck}, nil
		}
	}
	return keep.Standing{}, nil
}

func readiness(policy *v1alpha1.TeardownPolicy, targets []*metav1.PartialObjectMetadata, kept keep.Standing) metav1.Condition {
	if selectionOf(policy).Empty() {
		kept.Reason, kept.Message = v1alpha1.ReasonEmptySelector, "spec.target.selector is empty, so it selects nothing; give it a label, or use name"
	}
	if kept.Reason != "" {
		return metav1.Condition{Status: metav1.ConditionFalse, Reason: kept.Reason, Message: kept.Message}
	}
	ready := metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonInForce, Message: "Every target has its finalizer"}
	if len(targets) == 0 {
		ready.Message = "Nothing matches the target at present"
	}
	return ready
}

func isHeld(target *metav1.PartialObjectMetadata) bool {
	return finalizer.Has(target, v1alpha1.FinalizerTeardown)
}

// awaited says what a deleted policy stays for, or returns "" if it may go.
func (p *policyReconciler) awaited(ctx context.Context, policy *v1alpha1.TeardownPolicy, targets []*metav1.PartialObjectMetadata, kept keep.Standing) (string, error) {
	now := time.Now()
	if inForce(policy, now) {
		return fmt.Sprintf("in force for %s in case its targets are deleted along with it", v1alpha1.Linger), nil
	}
	for _, target := range targets {
		if holds, err := p.stillHolds(ctx, policy, target, now); err != nil || holds {
			return fmt.Sprintf("until %s is released", metawatch.RefOf(target)), err
		}
	}
	records, err := keep.OpenRecords(ctx, p.client, policy)
	switch {
	case err != nil:
		return "", err
	case len(records) > 0:
		return fmt.Sprintf("until the teardown of %s has finished", metawatch.RefOfSubject(records[0].Spec.Subject)), nil
	case kept.Kept != "":
		return fmt.Sprintf("until %s is released", kept.Kept), nil
	}
	return "", nil
}

// stillHolds reports whether the target has its finalizer on this policy's account.
func (p *policyReconciler) stillHolds(ctx context.Context, policy *v1alpha1.TeardownPolicy, target *metav1.PartialObjectMetadata, now time.Time) (bool, error) {
	if !isHeld(target) {
		return false, nil
	}
	if target.DeletionTimestamp == nil {
		others, err := p.policiesOf(ctx, p.client, target)
		return !slices.ContainsFunc(others, func(other *v1alpha1.TeardownPolicy) bool { return inForce(other, now) }), err
	}
	if !owes(policy, target) {
		return false, nil
	}
	draft, err := p.Records.Open(ctx, blankRecord(policy, target))
	if err != nil {
		return false, err
	}
	h, _, err := p.histories.of(ctx, target)
	return !h.hasFinished(&teardown{Draft: draft, policy: policy}), err
}

func (p *policyReconciler) report(ctx context.Context, policy *v1alpha1.TeardownPolicy, targets []*metav1.PartialObjectMetadata, ready metav1.Condition) error {
	before := policy.DeepCopy()
	ready.Type, ready.ObservedGeneration = v1alpha1.ConditionReady, policy.Generation
	ready.Message = text.Head(ready.Message, record.MaxMessageBytes)
	meta.SetStatusCondition(&policy.Status.Conditions, ready)
	policy.Status.Targets = 0
	for _, target := range targets {
		if isHeld(target) {
			policy.Status.Targets++
		}
	}
	if equality.Semantic.DeepEqual(before.Status, policy.Status) {
		return nil
	}
	if err := p.client.Status().Update(ctx, policy); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the policy's status: %w", err)
	}
	return nil
}
