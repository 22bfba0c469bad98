package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/view"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/policy/binding"
)

// whyHeld explains a deleted object that no record explains.
func (a *app) whyHeld(ctx context.Context, c *cluster.Cluster, output format, object *unstructured.Unstructured) error {
	h := view.Hold{Subject: subjectOf(object), DeletedAt: object.GetDeletionTimestamp().Time, Finalizers: object.GetFinalizers(), Ours: len(finalizer.Ours(object)) > 0}
	if grace := object.GetDeletionGracePeriodSeconds(); grace != nil && *grace > 0 {
		// A pod's deletion timestamp is its deadline.
		h.Until, h.DeletedAt = h.DeletedAt, h.DeletedAt.Add(-time.Duration(*grace)*time.Second)
		h.Waiting = append(h.Waiting, "for its containers to stop")
	}
	for _, name := range h.Finalizers {
		var err error
		switch name {
		case v1alpha1.FinalizerKeep:
			err = explainKeep(ctx, c, object, &h)
		case v1alpha1.FinalizerPolicy:
			err = explainLinger(ctx, c, object, &h)
		case v1alpha1.FinalizerCleanup, v1alpha1.FinalizerTeardown:
			h.Until = time.Time{}
			h.Waiting = append(h.Waiting, fmt.Sprintf("for Postlude's controller, which has written no record that you can see; if this lasts, check its pods in %s", c.SystemNamespace))
		default:
			h.Waiting = append(h.Waiting, fmt.Sprintf("for the finalizer %s, which is not Postlude's", name))
		}
		if err != nil {
			return err
		}
	}
	if output.structured() {
		return a.print(output, h)
	}
	view.Holding(a.out, h, a.clock.Now())
	return nil
}

func explainKeep(ctx context.Context, c *cluster.Cluster, object *unstructured.Unstructured, h *view.Hold) error {
	keepers, err := c.KeepersOf(ctx, object)
	if err != nil {
		return err
	}
	if len(keepers) == 0 {
		h.Waiting = append(h.Waiting, "for Postlude's controller to notice that no policy keeps it any more")
	}
	for _, keeper := range keepers {
		if limit := h.DeletedAt.Add(keeper.Keep.Timeout.Or(v1alpha1.DefaultKeepTimeout)); limit.After(h.Until) {
			h.Until = limit
		}
		if keeper.Policy.Kind == v1alpha1.KindTeardownPolicy {
			h.Waiting = append(h.Waiting, "for the teardown of TeardownPolicy "+keeper.Policy.Name)
			continue
		}
		users, err := usersOf(ctx, c, object, keeper.Policy.Name)
		if err != nil {
			return err
		}
		h.Waiting = append(h.Waiting, fmt.Sprintf("for the pods of TerminationPolicy %s that use it (%s), or for %s if none of them is ending",
			keeper.Policy.Name, view.Some(users), v1alpha1.Linger))
	}
	return nil
}

// usersOf names the pods of a policy that were there when a kept object was deleted.
func usersOf(ctx context.Context, c *cluster.Cluster, object *unstructured.Unstructured, policy string) ([]string, error) {
	selector := binding.PodsOf(policy)
	if object.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("Service") {
		selects, _, _ := unstructured.NestedStringMap(object.Object, "spec", "selector")
		selector = labels.Merge(selects, selector)
	}
	pods, err := c.ListMetadata(ctx, cluster.PodKind, object.GetNamespace(), client.MatchingLabels(selector))
	var names []string
	for _, pod := range pods {
		if !pod.CreationTimestamp.After(object.GetDeletionTimestamp().Time) {
			names = append(names, pod.Name)
		}
	}
	if len(names) == 0 {
		names = []string{"none is left"}
	}
	return names, err
}

func explainLinger(ctx context.Context, c *cluster.Cluster, policy *unstructured.Unstructured, h *view.Hold) error {
	records, err := c.Records(ctx, policy.GetNamespace(), labels.Everything())
	var open []string
	for _, rec := range records {
		if rec.Spec.PolicyRef.UID == policy.GetUID() && !rec.Status.Phase.Finished() {
			open = append(open, view.SubjectName(rec))
		}
	}
	if len(open) > 0 {
		h.Waiting = append(h.Waiting, "for its terminations under way to finish: "+view.Some(slices.Compact(open)))
	} else {
		h.Until = binding.LingerEnd(policy)
		h.Waiting = append(h.Waiting, fmt.Sprintf("for %s, in case its workloads are being deleted with it", v1alpha1.Linger))
	}
	return err
}
