package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// WithOurFinalizers lists every object with one of Postlude's finalizers, in one namespace
// or, for "", in all. With an error, it still returns what it found.
//
// It searches every kind, since what the chart's extraKinds granted cannot be
// known once the chart is gone.
func (c *Cluster) WithOurFinalizers(ctx context.Context, namespace string) ([]*metav1.PartialObjectMetadata, error) {
	usual := finalizer.Kinds(kube.Grants{})
	var objects []*metav1.PartialObjectMetadata
	var unsearched []string
	for _, kind := range c.otherKinds(usual) {
		found, err := kubeclient.ListWithFinalizers(ctx, c, c.RESTMapper(), namespace, []schema.GroupKind{kind})
		if objects = append(objects, found...); err != nil {
			unsearched = append(unsearched, kind.String())
		}
	}
	if len(unsearched) > 0 {
		c.Warn(fmt.Sprintf("could not search %d kinds that have Postlude's finalizers only if extraKinds names them, such as %s", len(unsearched), unsearched[0]))
	}
	found, err := kubeclient.ListWithFinalizers(ctx, c, c.RESTMapper(), namespace, usual)
	return append(objects, found...), err
}

func (c *Cluster) otherKinds(usual []schema.GroupKind) []schema.GroupKind {
	lists, err := c.Discovery.ServerPreferredNamespacedResources()
	if discovery.IsGroupDiscoveryFailedError(err) {
		c.Warn(err.Error())
	}
	var kinds []schema.GroupKind
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		for _, resource := range list.APIResources {
			kind := kube.GroupKind(list.GroupVersion, resource.Kind)
			if !slices.Contains(usual, kind) && kind.Kind != "Event" && !strings.Contains(resource.Name, "/") {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds
}
