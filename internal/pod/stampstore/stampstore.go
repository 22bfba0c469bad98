// Package stampstore keeps a pod's stamp beside the pod, as a ConfigMap in the system namespace.
//
// A stamp in the pod's annotation changes the pod in the middle of its delete. The API server then admits the delete
// again, and the kubelet syncs the pod and begins the stop up to a second late. So the annotation is kept for what only
// it can do: reach an agent that cannot reach us, and settle which of two deletes has ended the pod.
//
// A stored stamp is never changed. An annotation overrides it.
package stampstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/wire/plan"
)

const (
	// State is the value of [v1alpha1.LabelState] on a stamp.
	State = "stamp"

	// labelAt is the stamp's time in Unix seconds, so that one request can delete all that are old.
	labelAt    = "postlude.dev/stamped-at"
	namePrefix = "stamp-"
	dataKey    = "stamp"
)

// Store reads and writes stamps.
type Store struct {
	Writer client.Writer
	// Cached is asked first. Live is asked for what it lacks, since another replica may just have written.
	Cached          client.Reader
	Live            client.Reader
	SystemNamespace string
}

// Name is the name of a pod's stored stamp.
func Name(pod types.UID) string { return namePrefix + string(pod) }

// Put stores a stamp unless its pod has one, and returns the one that is stored. That is nil if this release cannot read it.
func (s Store) Put(ctx context.Context, stamp plan.Stamp) (*plan.Stamp, error) {
	pod := types.UID(stamp.UID)
	if present, err := s.get(ctx, s.Cached, pod); present != nil || err != nil {
		return present, err
	}
	switch err := s.create(ctx, stamp); {
	case apierrors.IsAlreadyExists(err):
		return s.get(ctx, s.Live, pod)
	case err != nil:
		return nil, err
	}
	return &stamp, nil
}

func (s Store) create(ctx context.Context, stamp plan.Stamp) error {
	encoded, err := stamp.Encode()
	if err != nil {
		return err
	}
	configMap := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.SystemNamespace, Name: Name(types.UID(stamp.UID)), Labels: map[string]string{
			v1alpha1.LabelState: State,
			labelAt:             strconv.FormatInt(stamp.At.Unix(), 10),
		}},
		Data: map[string]string{dataKey: encoded},
	}
	if err := s.Writer.Create(ctx, configMap); err != nil {
		return fmt.Errorf("saving %s: %w", configMap.Name, err)
	}
	return nil
}

func (s Store) get(ctx context.Context, reader client.Reader, pod types.UID) (*plan.Stamp, error) {
	configMap, err := kubeclient.Find[corev1.ConfigMap](ctx, reader, s.SystemNamespace, Name(pod))
	if configMap == nil {
		return nil, err
	}
	return reason.ReadStamp(configMap.Data[dataKey], pod), nil
}

// Find returns the stamp of the delete that the pod is ending by, from either place, or nil.
func (s Store) Find(ctx context.Context, pod *corev1.Pod) (stamp *plan.Stamp, err error) {
	if stamp = reason.StampOn(pod); stamp == nil && pod.DeletionTimestamp != nil && !podrecord.AgentActsOnNotice(pod) {
		if stamp, err = s.get(ctx, s.Cached, pod.UID); !reason.StampCounts(stamp, pod) {
			stamp, err = s.get(ctx, s.Live, pod.UID)
		}
	}
	if !reason.StampCounts(stamp, pod) {
		return nil, err
	}
	return stamp, nil
}

// Expire deletes the stamps from before a time, in one request. While any of them is still needed, it deletes none.
func (s Store) Expire(ctx context.Context, before time.Time, needed func(pod types.UID) bool) error {
	selector, err := labels.Parse(fmt.Sprintf("%s=%s,%s<%d", v1alpha1.LabelState, State, labelAt, before.Unix()))
	if err != nil {
		return err
	}
	inNamespace, isOld := client.InNamespace(s.SystemNamespace), client.MatchingLabelsSelector{Selector: selector}
	var old corev1.ConfigMapList
	if err := s.Cached.List(ctx, &old, inNamespace, isOld, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the old stamps: %w", err)
	}
	if len(old.Items) == 0 || slices.ContainsFunc(old.Items, func(stamp corev1.ConfigMap) bool {
		return needed(types.UID(strings.TrimPrefix(stamp.Name, namePrefix)))
	}) {
		return nil
	}
	if err := s.Writer.DeleteAllOf(ctx, &corev1.ConfigMap{}, inNamespace, isOld); err != nil {
		return fmt.Errorf("deleting the old stamps: %w", err)
	}
	return nil
}
