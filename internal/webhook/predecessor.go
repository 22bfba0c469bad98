package webhook

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/podrecord"
)

const (
	// indexHookAtRisk finds, by an owner's name, the records with a Job that must not run beside that owner's new pods.
	indexHookAtRisk = "hookAtRisk"
	// predecessorWait is counted from the start of the request, and leaves room within the webhook's timeout.
	predecessorWait = 3500 * time.Millisecond
)

// IndexRecords adds the index that the injection of a pod reads.
func IndexRecords(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &v1alpha1.Termination{}, indexHookAtRisk, ownersAtRisk)
}

func ownersAtRisk(object client.Object) (keys []string) {
	rec, ok := object.(*v1alpha1.Termination)
	if !ok || rec.Status.Phase.Finished() || !slices.ContainsFunc(rec.Status.Actions, func(a v1alpha1.Action) bool {
		return a.Job != "" && (a.Result == v1alpha1.ResultCancelled || podrecord.Revocable(rec))
	}) {
		return nil
	}
	for _, owner := range rec.Status.Owners {
		keys = append(keys, ownerKey(rec.Spec.Subject.Namespace, owner))
	}
	return keys
}

func ownerKey(namespace string, owner v1alpha1.Owner) string {
	return namespace + "/" + owner.Kind + "/" + owner.Name
}

// awaitPredecessors holds a new pod back while the hook of a pod whose place it takes is being cancelled.
// Only a StatefulSet waits for a pod that we hold. Whatever happens, the pod is admitted in the end.
func awaitPredecessors(ctx context.Context, cached client.Reader, pod *corev1.Pod, policy *v1alpha1.TerminationPolicy, owners []v1alpha1.Owner, until time.Time) {
	cancellable := slices.ContainsFunc(policy.Spec.Cleanup, func(h v1alpha1.Hook) bool { return h.When != nil && h.Job != nil })
	if !cancellable || len(owners) == 0 || owners[0].Kind == "StatefulSet" {
		return
	}
	node := daemonNode(pod)
	atRisk := client.MatchingFields{indexHookAtRisk: ownerKey(pod.Namespace, owners[len(owners)-1])}
	// Running out of time, or a cache that fails, admits the pod.
	_ = wait.PollUntilContextTimeout(ctx, policyPoll, time.Until(until), true, func(ctx context.Context) (bool, error) {
		var records v1alpha1.TerminationList
		err := cached.List(ctx, &records, atRisk, client.UnsafeDisableDeepCopy)
		return !slices.ContainsFunc(records.Items, func(rec v1alpha1.Termination) bool { return node == "" || rec.Spec.NodeName == node }), err
	})
}

// daemonNode returns the node that a DaemonSet has made the pod for, or "" for any other pod.
func daemonNode(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return ""
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
