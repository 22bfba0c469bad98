package kubeclient

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize keeps few objects in memory at once.
const pageSize = 500

// EachPage lists from the API server a page at a time. empty is a list of the kind that is wanted, and stays empty.
// A [client.Limit] among the options sets the size of a page.
func EachPage[L client.ObjectList](ctx context.Context, live client.Reader, empty L, visit func(L), options ...client.ListOption) error {
	for next := ""; ; {
		page, _ := empty.DeepCopyObject().(L)
		if err := live.List(ctx, page, append([]client.ListOption{client.Limit(pageSize), client.Continue(next)}, options...)...); err != nil {
			return err
		}
		visit(page)
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}
