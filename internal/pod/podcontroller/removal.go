package podcontroller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/hook"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/timing"
)

// budgets lists the disruption budgets that the removal is under.
func (r *preparation) budgets(ctx context.Context) ([]policyv1.PodDisruptionBudget, error) {
	if !r.stored.Eviction {
		return nil, nil
	}
	return r.Resolver.Budgets(ctx, r.ref.Namespace)
}

// remove sees the removal through, since its owner's next try may be a quarter of an hour away, and an autoscaler may have left.
func (r *preparation) remove(ctx context.Context) error {
	budgets, err := r.budgets(ctx)
	if err != nil {
		return err
	}
	waiting := "its hooks have ended, and it is being removed"
	blocked := prepare.OverBudget(r.pod, nil, budgets)
	if r.stored.UncordonedAt != nil {
		blocked = "node " + r.pod.Spec.NodeName + " was uncordoned, so only another eviction removes it"
	}
	if blocked != "" {
		waiting = "its hooks have ended, but " + blocked
	}
	if r.stored.ReadyAt == nil {
		r.stored.ReadyAt = record.Instant(r.now)
		r.wait(hook.Progress{Waiting: waiting})
		// From this write on, the webhooks let the pod go, and its stop takes the reason from the record.
		if err := r.Save(ctx); err != nil {
			return err
		}
	}
	if blocked != "" {
		r.wait(hook.Progress{Waiting: waiting, RecheckIn: turnRecheck})
		return nil
	}
	switch err := r.send(ctx); {
	case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		r.recheckAt(r.now.Add(turnRecheck))
	default:
		r.wait(hook.Progress{Waiting: "its hooks have ended, but it could not be removed: " + err.Error()})
	}
	return nil
}

// send evicts or deletes this very pod.
func (r *preparation) send(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timing.AdmissionTimeout)
	defer cancel()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.ref.Namespace, Name: r.ref.Name}}
	if !r.stored.Eviction {
		return r.Client.Delete(ctx, pod, client.Preconditions{UID: &r.ref.UID})
	}
	return r.Client.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &r.ref.UID}, GracePeriodSeconds: r.stored.GracePeriodSeconds,
	}})
}
