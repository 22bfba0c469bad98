package delivery

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/delivery/fitness"
	"postlude.dev/postlude/internal/pod/inject"
)

const (
	// labelTrial is on a trial pod, where it names the delivery, and on the ConfigMap with a node's verdicts.
	labelTrial = "postlude.dev/trial"
	// annotationNode is on both. A node's name can be too long for a label.
	annotationNode = "postlude.dev/node"
	keyTrials      = "trials"
)

// store keeps each node's verdicts in a ConfigMap, so that every replica has them and a restart tries nothing again.
type store struct {
	// client reads from the cache of trials.
	client client.Client
	owner  *corev1.Service
}

// nameFor is the name of both a node's ConfigMap and its trial pod.
func nameFor(node string) string {
	sum := sha256.Sum256([]byte(node))
	return fmt.Sprintf("trial-%x", sum[:8])
}

func (s store) metadata(node, label string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: s.owner.Namespace, Name: nameFor(node),
		Labels: map[string]string{labelTrial: label}, Annotations: map[string]string{annotationNode: node},
		// Without a controller, a drain would stop at a trial pod.
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: s.owner.Name, UID: s.owner.UID, Controller: new(true)}},
	}
}

func (s store) find(ctx context.Context, node string) (*corev1.ConfigMap, error) {
	return kubeclient.Find[corev1.ConfigMap](ctx, s.client, s.owner.Namespace, nameFor(node))
}

func (s store) load(ctx context.Context, node string) (fitness.Trials, error) {
	stored, err := s.find(ctx, node)
	return decode(stored), err
}

// decode returns no verdicts for a ConfigMap that is missing or cannot be read, so that the node is tried again.
func decode(stored *corev1.ConfigMap) (trials fitness.Trials) {
	if stored == nil || json.Unmarshal([]byte(stored.Data[keyTrials]), &trials) != nil {
		return fitness.Trials{}
	}
	return trials
}

// save sets one verdict of a node. An empty one has the delivery tried again.
func (s store) save(ctx context.Context, node *corev1.Node, delivery inject.Delivery, verdict fitness.Verdict) error {
	stored, err := s.find(ctx, node.Name)
	if err != nil {
		return err
	}
	trials := decode(stored)
	if setup := fitness.SetupOf(node); trials.Setup != setup || trials.Verdicts == nil {
		trials = fitness.Trials{Setup: setup, Verdicts: map[inject.Delivery]fitness.Verdict{}}
	}
	trials.Verdicts[delivery] = verdict
	data, err := json.Marshal(trials)
	if err != nil {
		return err
	}
	next := &corev1.ConfigMap{ObjectMeta: s.metadata(node.Name, "Verdicts"), Data: map[string]string{keyTrials: string(data)}}
	if stored == nil {
		err = s.client.Create(ctx, next)
	} else {
		next.ResourceVersion = stored.ResourceVersion
		err = s.client.Update(ctx, next)
	}
	if err != nil {
		return fmt.Errorf("saving the verdicts of node %s: %w", node.Name, err)
	}
	return nil
}

func (s store) remove(ctx context.Context, node string) error {
	stored, err := s.find(ctx, node)
	if stored == nil {
		return err
	}
	if err := s.client.Delete(ctx, stored); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the verdicts of node %s: %w", node, err)
	}
	return nil
}
