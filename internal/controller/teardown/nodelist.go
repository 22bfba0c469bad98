package teardown

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/controller/kinds"
	"postlude.dev/postlude/internal/kube"
)

const (
	// nodeListState is the value of [v1alpha1.LabelState] on a node list.
	nodeListState   = "nodes"
	nodeListKey     = "nodes.json.gz"
	nodeListVersion = 1
)

// nodeList is the nodes that a target's pods have run on. Records refer to them by position.
type nodeList struct {
	Version   int       `json:"v"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Nodes     []string  `json:"nodes"`
}

func (l nodeList) encode() ([]byte, error) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	if err := json.NewEncoder(zipped).Encode(l); err != nil {
		return nil, err
	}
	err := zipped.Close()
	return out.Bytes(), err
}

func decodeNodeList(data []byte) (l nodeList, err error) {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return l, err
	}
	if err := json.NewDecoder(zipped).Decode(&l); err != nil {
		return l, err
	}
	if l.Version != nodeListVersion {
		return l, fmt.Errorf("it has version %d, and this release reads version %d", l.Version, nodeListVersion)
	}
	return l, nil
}

// nodeLists keeps node lists as ConfigMaps in Postlude's own namespace. Only
// the leader writes them, so it reads them once.
type nodeLists struct {
	client client.Client
	live   client.Reader
	home   string

	mu sync.Mutex
	// stored is nil until it is loaded.
	stored map[kinds.Ref]nodeList
}

// pruning says when nodes that no longer exist leave a list.
type pruning int

const (
	// appendOnly is for a list that a record may refer to.
	appendOnly pruning = iota
	dropDeletedOnWrite
	dropDeleted
)

// extend adds those of the nodes that exist to the target's list, and returns it as stored.
func (ls *nodeLists) extend(ctx context.Context, target *metav1.PartialObjectMetadata, nodes []string, mode pruning) ([]string, error) {
	ref := kinds.RefOf(target)
	list, _, err := ls.get(ctx, ref)
	if err != nil {
		return nil, err
	}
	if list.UID != target.UID {
		list = nodeList{Version: nodeListVersion, Kind: ref.Kind.String(), Namespace: ref.Namespace, Name: ref.Name, UID: target.UID}
	}
	deleted := func(name string) bool {
		node, err := kube.Find[corev1.Node](ctx, ls.client, "", name)
		return err == nil && node == nil
	}
	added := slices.DeleteFunc(sets.List(sets.New(nodes...).Delete(list.Nodes...)), deleted)
	next := slices.Clone(list.Nodes)
	if mode == dropDeleted || (mode == dropDeletedOnWrite && len(added) > 0) {
		next = slices.DeleteFunc(next, deleted)
	}
	if next = append(next, added...); slices.Equal(next, list.Nodes) {
		return next, nil
	}
	list.Nodes = next
	if err := ls.put(ctx, ref, list); err != nil {
		return nil, fmt.Errorf("saving the nodes of %s: %w", ref, err)
	}
	return next, nil
}

func (ls *nodeLists) holder(ref kinds.Ref) *corev1.ConfigMap {
	sum := sha256.Sum256([]byte(ref.String()))
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: ls.home, Name: fmt.Sprintf("nodes-%x", sum[:16]), Labels: map[string]string{v1alpha1.LabelState: nodeListState},
	}}
}

func (ls *nodeLists) put(ctx context.Context, ref kinds.Ref, list nodeList) error {
	data, err := list.encode()
	if err != nil {
		return err
	}
	holder := ls.holder(ref)
	holder.BinaryData = map[string][]byte{nodeListKey: data}
	if err = ls.client.Update(ctx, holder); apierrors.IsNotFound(err) {
		err = ls.client.Create(ctx, holder)
	}
	if err != nil {
		return err
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.stored[ref] = list
	return nil
}

func (ls *nodeLists) remove(ctx context.Context, ref kinds.Ref) error {
	if _, found, err := ls.get(ctx, ref); err != nil || !found {
		return err
	}
	if err := ls.client.Delete(ctx, ls.holder(ref)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("removing the nodes of %s: %w", ref, err)
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.stored, ref)
	return nil
}

func (ls *nodeLists) get(ctx context.Context, ref kinds.Ref) (list nodeList, found bool, err error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	err = ls.load(ctx)
	list, found = ls.stored[ref]
	return list, found, err
}

// announce tells of each target that has a list, since it may have gone while we were down.
func (ls *nodeLists) announce(ctx context.Context, tell func(kinds.Ref)) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // It fails only when we stop.
		ls.mu.Lock()
		defer ls.mu.Unlock()
		err := ls.load(ctx)
		for ref := range ls.stored {
			tell(ref)
		}
		return err == nil, nil
	})
}

func (ls *nodeLists) load(ctx context.Context) error {
	if ls.stored != nil {
		return nil
	}
	var holders corev1.ConfigMapList
	if err := ls.live.List(ctx, &holders, client.InNamespace(ls.home), client.MatchingLabels{v1alpha1.LabelState: nodeListState}); err != nil {
		return fmt.Errorf("reading the lists of nodes: %w", err)
	}
	ls.stored = map[kinds.Ref]nodeList{}
	for i := range holders.Items {
		list, err := decodeNodeList(holders.Items[i].BinaryData[nodeListKey])
		if err != nil {
			log.FromContext(ctx).Error(err, "Passing over a list of nodes that cannot be read", "configMap", holders.Items[i].Name)
			continue
		}
		ls.stored[kinds.Ref{Kind: schema.ParseGroupKind(list.Kind), Namespace: list.Namespace, Name: list.Name}] = list
	}
	return nil
}
