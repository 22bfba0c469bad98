package keep

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/internal/kube/metawatch"
)

// keptSet is the deleted objects that are being kept.
type keptSet struct {
	mu   sync.Mutex
	refs map[metawatch.Ref]struct{}
}

func (s *keptSet) add(ref metawatch.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refs[ref] = struct{}{}
}

func (s *keptSet) remove(ref metawatch.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.refs, ref)
}

func (s *keptSet) in(namespace string) []metawatch.Ref {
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
