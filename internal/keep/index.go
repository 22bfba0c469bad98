package keep

import (
	"context"
	"fmt"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/metawatch"
)

// heldSet is the deleted objects that are being kept.
type heldSet struct {
	mu   sync.Mutex
	refs map[metawatch.Ref]struct{}
}

func (s *heldSet) add(ref metawatch.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refs[ref] = struct{}{}
}

func (s *heldSet) remove(ref metawatch.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.refs, ref)
}

func (s *heldSet) in(namespace string) []metawatch.Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	var refs []metawatch.Ref
	for ref := range s.refs {
		if namespace == metav1.NamespaceAll || ref.Namespace == namespace {
			refs = append(refs, ref)
		}
	}
	return refs
}

// standInIndex watches the metadata of the stand-ins.
type standInIndex struct {
	informer toolscache.SharedIndexInformer
}

const byService = "service"

func newStandInIndex(mgr manager.Manager) (*standInIndex, error) {
	metadataClient, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("making a metadata client: %w", err)
	}
	indexers := toolscache.Indexers{byService: func(item any) ([]string, error) { return []string{serviceOf(item).String()}, nil }}
	informer := metadatainformer.NewFilteredMetadataInformer(metadataClient, discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		metav1.NamespaceAll, 0, indexers, func(options *metav1.ListOptions) { options.LabelSelector = v1alpha1.LabelStandIn })
	return &standInIndex{informer.Informer()}, nil
}

func serviceOf(item any) metawatch.Ref {
	slice := item.(*metav1.PartialObjectMetadata)
	return metawatch.Ref{Kind: serviceKind, Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func (x *standInIndex) start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[metawatch.Ref]) error {
	if _, err := x.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(item any) {
		if ref := serviceOf(item); ref.Name != "" {
			queue.Add(ref)
		}
	}}); err != nil {
		return err
	}
	go x.informer.RunWithContext(ctx)
	return nil
}

// newest returns when the Service's newest stand-in was created.
func (x *standInIndex) newest(service metawatch.Ref) (created time.Time, found bool) {
	items, _ := x.informer.GetIndexer().ByIndex(byService, service.String()) // It fails only for an unknown index.
	for _, item := range items {
		if at := item.(*metav1.PartialObjectMetadata).CreationTimestamp; at.After(created) {
			created = at.Time
		}
	}
	return created, len(items) > 0
}
