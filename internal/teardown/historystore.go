package teardown

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/metawatch"
)

const (
	// historyLabel is the value of [v1alpha1.LabelState] on a target's history.
	historyLabel   = "nodes"
	historyKey     = "nodes.json.gz"
	historyVersion = 1
)

func (h history) encode() ([]byte, error) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	if err := json.NewEncoder(zipped).Encode(h); err != nil {
		return nil, err
	}
	err := zipped.Close()
	return out.Bytes(), err
}

func decodeHistory(data []byte) (h history, err error) {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return h, err
	}
	if err := json.NewDecoder(zipped).Decode(&h); err != nil {
		return h, err
	}
	if h.Version != historyVersion {
		return h, fmt.Errorf("it has version %d, and this release reads version %d", h.Version, historyVersion)
	}
	return h, nil
}

// historyStore keeps histories as ConfigMaps in Postlude's own namespace. Only
// the leader writes them, so it reads them once.
type historyStore struct {
	client          client.Client
	live            client.Reader
	systemNamespace string

	mu sync.Mutex
	// stored is nil until it is loaded.
	stored map[metawatch.Ref]history
}

// of returns the target's history, and whether that is stored.
func (s *historyStore) of(ctx context.Context, target *metav1.PartialObjectMetadata) (h history, stored bool, err error) {
	ref := metawatch.RefOf(target)
	if h, _, err = s.get(ctx, ref); h.UID == target.UID {
		return h, true, err
	}
	return history{Version: historyVersion, Kind: ref.Kind.String(), Namespace: ref.Namespace, Name: ref.Name, UID: target.UID}, false, err
}

// save stores a history, unless it is stored as it is.
func (s *historyStore) save(ctx context.Context, h history) error {
	stored, _, err := s.get(ctx, h.ref())
	if err != nil || equality.Semantic.DeepEqual(stored, h) {
		return err
	}
	if err := s.put(ctx, h.ref(), h); err != nil {
		return fmt.Errorf("saving the history of %s: %w", h.ref(), err)
	}
	return nil
}

func (h history) ref() metawatch.Ref {
	return metawatch.Ref{Kind: schema.ParseGroupKind(h.Kind), Namespace: h.Namespace, Name: h.Name}
}

// digest stands for a target in the names of our own objects.
func digest(ref metawatch.Ref) string {
	sum := sha256.Sum256([]byte(ref.String()))
	return hex.EncodeToString(sum[:16])
}

func (s *historyStore) holder(ref metawatch.Ref) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.systemNamespace, Name: "nodes-" + digest(ref), Labels: map[string]string{v1alpha1.LabelState: historyLabel},
	}}
}

func (s *historyStore) put(ctx context.Context, ref metawatch.Ref, h history) error {
	data, err := h.encode()
	if err != nil {
		return err
	}
	holder := s.holder(ref)
	holder.BinaryData = map[string][]byte{historyKey: data}
	if err = s.client.Update(ctx, holder); apierrors.IsNotFound(err) {
		err = s.client.Create(ctx, holder)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored[ref] = h
	return nil
}

func (s *historyStore) remove(ctx context.Context, ref metawatch.Ref) error {
	if _, found, err := s.get(ctx, ref); err != nil || !found {
		return err
	}
	if err := s.client.Delete(ctx, s.holder(ref)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the history of %s: %w", ref, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.stored, ref)
	return nil
}

func (s *historyStore) get(ctx context.Context, ref metawatch.Ref) (h history, found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.load(ctx)
	h, found = s.stored[ref]
	return h, found, err
}

// announce tells of each target that has a history, since it may have gone while we were down.
func (s *historyStore) announce(ctx context.Context, tell func(metawatch.Ref)) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // It fails only when we stop.
		s.mu.Lock()
		defer s.mu.Unlock()
		err := s.load(ctx)
		for ref := range s.stored {
			tell(ref)
		}
		return err == nil, nil
	})
}

func (s *historyStore) load(ctx context.Context) error {
	if s.stored != nil {
		return nil
	}
	var holders corev1.ConfigMapList
	if err := s.live.List(ctx, &holders, client.InNamespace(s.systemNamespace), client.MatchingLabels{v1alpha1.LabelState: historyLabel}); err != nil {
		return fmt.Errorf("reading the histories of targets: %w", err)
	}
	s.stored = map[metawatch.Ref]history{}
	for i := range holders.Items {
		h, err := decodeHistory(holders.Items[i].BinaryData[historyKey])
		if err != nil {
			log.FromContext(ctx).Error(err, "Passing over a target's history that cannot be read", "configMap", holders.Items[i].Name)
			continue
		}
		s.stored[h.ref()] = h
	}
	return nil
}
