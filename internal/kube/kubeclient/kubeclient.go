// Package kubeclient holds the reads and writes that controller-runtime's client lacks.
package kubeclient

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Find reads one object. It returns nil, and no error, if there is none.
func Find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, namespace, name string) (P, error) {
	object := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// Annotate sets one annotation, or removes it for nil. It fails on another
// object of the same name and, if object has a resource version, on any change since.
func Annotate(ctx context.Context, c client.Writer, object client.Object, key string, value *string) error {
	type metadata struct {
		UID             types.UID          `json:"uid"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{
		"metadata": {UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(), Annotations: map[string]*string{key: value}},
	})
	if err != nil {
		return err
	}
	return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}
