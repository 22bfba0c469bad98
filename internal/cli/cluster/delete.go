package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

const undoTimeout = 20 * time.Second

// Annotate sets annotations on this very object, and removes those that are nil.
func (c *Cluster) Annotate(ctx context.Context, object client.Object, annotations map[string]*string) error {
	type metadata struct {
		// A UID cannot change, so the patch fails on another object of the same name.
		UID         types.UID          `json:"uid"`
		Annotations map[string]*string `json:"annotations"`
	}
	data, err := json.Marshal(map[string]metadata{"metadata": {object.GetUID(), annotations}})
	if err != nil {
		return err
	}
	ref := RefOf(object)
	target := kube.Metadata(ref.Kind)
	target.Namespace, target.Name = ref.Namespace, ref.Name
	if err := c.Patch(ctx, target, client.RawPatch(types.MergePatchType, data)); err != nil {
		return fmt.Errorf("annotating %s: %w", ref, err)
	}
	return nil
}

// DeleteWith annotates an object and deletes it. If the delete fails, the annotations are as they were.
func (c *Cluster) DeleteWith(ctx context.Context, object client.Object, annotations map[string]string, options ...client.DeleteOption) error {
	ref := RefOf(object)
	options = append(options, client.Preconditions{UID: new(object.GetUID())})
	// Most refusals show in a dry run, before there is anything to undo.
	if err := c.Delete(ctx, object.DeepCopyObject().(client.Object), append(options, client.DryRunAll)...); err != nil {
		return fmt.Errorf("deleting %s: %w", ref, err)
	}
	wanted, before := map[string]*string{}, map[string]*string{}
	for key, value := range annotations {
		wanted[key], before[key] = &value, nil
		if old, had := object.GetAnnotations()[key]; had {
			before[key] = &old
		}
	}
	err := c.Annotate(ctx, object, wanted)
	if err == nil {
		if err = c.Delete(ctx, object.DeepCopyObject().(client.Object), options...); err == nil {
			return nil
		}
		err = fmt.Errorf("deleting %s: %w", ref, err)
	}
	// An interrupt is one of the ways to get here.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if undoErr := c.undo(ctx, object, annotations, before); undoErr != nil {
		for key := range annotations {
			undoErr = fmt.Errorf("%w\nRemove it by hand:\n  kubectl annotate -n %s %s %s-", undoErr, ref.Namespace, ref, key)
		}
		return errors.Join(err, fmt.Errorf("an annotation may be left: %w", undoErr))
	}
	return err
}

func (c *Cluster) undo(ctx context.Context, object client.Object, written map[string]string, before map[string]*string) error {
	current, err := c.Find(ctx, RefOf(object))
	// If only the answer was lost, the delete is under way and its pods need the message.
	if err != nil || current == nil || current.GetUID() != object.GetUID() || current.GetDeletionTimestamp() != nil || !hasAnyAnnotation(current, written) {
		return err
	}
	if err := c.Annotate(ctx, object, before); err != nil || RefOf(object).Kind.GroupKind().String() != "Deployment.apps" {
		return err
	}
	return c.undoCopies(ctx, object, written, before)
}

// undoCopies cleans a Deployment's ReplicaSets. Its controller copies annotations
// to them and never removes one, so this first waits for it to have seen the last change.
func (c *Cluster) undoCopies(ctx context.Context, deployment client.Object, written map[string]string, before map[string]*string) error {
	// A controller that does not catch up in this time is not copying either.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, undoTimeout/2, true, func(ctx context.Context) (bool, error) {
		current, err := kubeclient.Find[appsv1.Deployment](ctx, c, deployment.GetNamespace(), deployment.GetName())
		return current == nil || current.Status.ObservedGeneration >= current.Generation, err
	})
	sets, err := c.ListMetadata(ctx, replicaSetKind, deployment.GetNamespace())
	for i := range sets {
		if set := &sets[i]; metav1.IsControlledBy(set, deployment) && hasAnyAnnotation(set, written) {
			err = errors.Join(err, c.Annotate(ctx, set, before))
		}
	}
	return err
}

func hasAnyAnnotation(object metav1.Object, annotations map[string]string) bool {
	for key, value := range annotations {
		if object.GetAnnotations()[key] == value {
			return true
		}
	}
	return false
}
