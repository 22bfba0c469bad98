package history

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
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
	// stateLabel is the value of [v1alpha1.LabelState] on a target's history.
	stateLabel = "nodes"
	dataKey    = "nodes.json.gz"
	version    = 1
)

func (h History) encode() ([]byte, error) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	err := errors.Join(json.NewEncoder(zipped).Encode(h), zipped.Close())
	return out.Bytes(), err
}

func decodeHistory(data []byte) (h History, err error) {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return h, err
	}
	if err := json.NewDecoder(zipped).Decode(&h); err != nil {
		return h, err
	}
	if h.Version != version {
		return h, fmt.Errorf("it has version %d, and this release reads version %d", h.Version, version)
	}
	return h, nil
}

// Store saves histories as ConfigMaps in the system namespace. Only
// the leader writes them, so it reads them once.
type Store struct {
	client          client.Writer
	live            client.Reader
	systemNamespace string

	mu sync.Mutex
	// stored is nil until it is loaded.
	stored map[metawatch.Ref]History
}

// NewStore returns a Store that has yet to read the histories.
func NewStore(writer client.Writer, live client.Reader, systemNamespace string) *Store {
	return &Store{client: writer, live: live, systemNamespace: systemNamespace}
}

// Of returns the target's history, and whether that is stored.
func (s *Store) Of(ctx context.Context, target *metav1.PartialObjectMetadata) (h History, stored bool, err error) {
	ref := metawatch.RefOf(target)
	if h, _, err = s.get(ctx, ref); h.UID == target.UID {
		return h, true, err
	}
	return History{Version: version, Kind: ref.Kind.String(), Namespace: ref.Namespace, Name: ref.Name, UID: target.UID}, false, err
}

// Save stores a history, unless it is stored as it is.
func (s *Store) Save(ctx context.Context, h History) error {
	stored, _, err := s.get(ctx, h.ref())
	if err != nil || equality.Semantic.DeepEqual(stored, h) {
		return err
	}
	if err := s.put(ctx, h.ref(), h); err != nil {
		return fmt.Errorf("saving the history of %s: %w", h.ref(), err)
	}
	return nil
}

func (h History) ref() metawatch.Ref {
	return metawatch.Ref{Kind: schema.ParseGroupKind(h.Kind), Namespace: h.Namespace, Name: h.Name}
}

func (s *Store) configMap(ref metawatch.Ref) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.systemNamespace, Name: "nodes-" + ref.Digest(), Labels: map[string]string{v1alpha1.LabelState: stateLabel},
	}}
}

func (s *Store) put(ctx context.Context, ref metawatch.Ref, h History) error {
	data, err := h.encode()
	if err != nil {
		return err
	}
	configMap := s.configMap(ref)
	configMap.BinaryData = map[string][]byte{dataKey: data}
	if err = s.client.Update(ctx, configMap); apierrors.IsNotFound(err) {
		err = s.client.Create(ctx, configMap)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stored[ref] = h
	return nil
}

// Remove deletes a target's history, if it has one.
func (s *Store) Remove(ctx context.Context, ref metawatch.Ref) error {
	if _, found, err := s.get(ctx, ref); err != nil || !found {
		return err
	}
	if err := s.client.Delete(ctx, s.configMap(ref)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the history of %s: %w", ref, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.stored, ref)
	return nil
}

func (s *Store) get(ctx context.Context, ref metawatch.Ref) (h History, found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.load(ctx)
	h, found = s.stored[ref]
	return h, found, err
}

// EnqueueAll enqueues each target that has a history, since it may have gone while no controller ran.
func (s *Store) EnqueueAll(ctx context.Context, enqueue func(metawatch.Ref)) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // It fails only during shutdown.
		s.mu.Lock()
		defer s.mu.Unlock()
		err := s.load(ctx)
		for ref := range s.stored {
			enqueue(ref)
		}
		return err == nil, nil
	})
}

func (s *Store) load(ctx context.Context) error {
	if s.stored != nil {
		return nil
	}
	var configMaps corev1.ConfigMapList
	if err := s.live.List(ctx, &configMaps, client.InNamespace(s.systemNamespace), client.MatchingLabels{v1alpha1.LabelState: stateLabel}); err != nil {
		return fmt.Errorf("reading the histories of targets: %w", err)
	}
	s.stored = map[metawatch.Ref]History{}
	for i := range configMaps.Items {
		h, err := decodeHistory(configMaps.Items[i].BinaryData[dataKey])
		if err != nil {
			log.FromContext(ctx).Error(err, "Skipping a target's history that cannot be read", "configMap", configMaps.Items[i].Name)
			continue
		}
		s.stored[h.ref()] = h
	}
	return nil
}
