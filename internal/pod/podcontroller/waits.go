package podcontroller

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/pod/prepare"
)

// waits returns what each awaitReplacement and awaitNodePods waits for.
func (r *preparation) waits() map[string]driver.Wait {
	waits := map[string]driver.Wait{}
	for _, h := range r.hooks {
		if h.AwaitReplacement != nil {
			waits[h.Name] = r.awaitReplacement
		} else if h.AwaitNodePods != nil {
			waits[h.Name] = func(ctx context.Context) (string, error) { return r.awaitNodePods(ctx, h.AwaitNodePods) }
		}
	}
	return waits
}

func (r *preparation) awaitReplacement(ctx context.Context) (awaited string, err error) {
	if err := r.Preparations.Detach(ctx, r.seen, r.stored.Eviction); err != nil {
		return "", err
	}
	return r.seen.AwaitedReplacement(r.Preparations.OfPolicy(r.pod)), nil
}

func (r *preparation) awaitNodePods(ctx context.Context, wait *v1alpha1.AwaitNodePods) (awaited string, err error) {
	selector, err := metav1.LabelSelectorAsSelector(&wait.Selector)
	var pods corev1.PodList
	if err == nil {
		err = r.Live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": r.pod.Spec.NodeName}, client.MatchingLabelsSelector{Selector: selector})
	}
	if err != nil {
		return "", fmt.Errorf("listing the pods of node %s: %w", r.pod.Spec.NodeName, err)
	}
	return prepare.AwaitedNodePods(r.pod, pods.Items), nil
}
