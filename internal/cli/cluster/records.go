package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/record"
)

// ErrNotInstalled means that the cluster does not serve Postlude's API.
var ErrNotInstalled = errors.New("this cluster does not have Postlude, so it keeps no records; install its chart, or use why, lint and drill, which work without it")

// Records lists, oldest first, the records of a namespace or, for "", of all.
// It includes those that went to Postlude's own while the namespace was terminating.
func (c *Cluster) Records(ctx context.Context, namespace string, selector labels.Selector) ([]*v1alpha1.Termination, error) {
	records, err := c.recordsIn(ctx, namespace, selector)
	if err == nil && namespace != "" && namespace != c.SystemNamespace {
		var moved []*v1alpha1.Termination
		if moved, err = c.recordsIn(ctx, c.SystemNamespace, selector); apierrors.IsForbidden(err) {
			err = nil
		}
		records = append(records, slices.DeleteFunc(moved, func(rec *v1alpha1.Termination) bool { return !belongsTo(rec, namespace) })...)
	}
	slices.SortStableFunc(records, func(a, b *v1alpha1.Termination) int { return record.Began(a).Compare(record.Began(b)) })
	return records, err
}

func belongsTo(rec *v1alpha1.Termination, namespace string) bool {
	return namespace == "" || slices.Contains([]string{rec.Namespace, rec.Spec.Subject.Namespace, rec.Spec.PolicyRef.Namespace}, namespace)
}

// RecordsAnywhere is like Records, but also finds those of teardown policies in
// other namespaces, if the user may look there.
func (c *Cluster) RecordsAnywhere(ctx context.Context, namespace string, selector labels.Selector) ([]*v1alpha1.Termination, error) {
	records, err := c.Records(ctx, "", selector)
	if apierrors.IsForbidden(err) {
		return c.Records(ctx, namespace, selector)
	}
	return slices.DeleteFunc(records, func(rec *v1alpha1.Termination) bool { return !belongsTo(rec, namespace) }), err
}

// RecordsOf lists the records of these subjects, which are in one namespace, without those of container restarts.
func (c *Cluster) RecordsOf(ctx context.Context, namespace string, subjects ...types.UID) ([]*v1alpha1.Termination, error) {
	const perRequest = 100 // To keep the URL short.
	var records []*v1alpha1.Termination
	for some := range slices.Chunk(subjects, perRequest) {
		uids := make([]string, len(some))
		for i, uid := range some {
			uids[i] = string(uid)
		}
		requirement, err := labels.NewRequirement(v1alpha1.LabelSubjectUID, selection.In, uids)
		if err != nil {
			return nil, fmt.Errorf("selecting the records of %s: %w", strings.Join(uids, ", "), err)
		}
		found, err := c.RecordsAnywhere(ctx, namespace, labels.NewSelector().Add(*requirement))
		if err != nil {
			return nil, err
		}
		records = append(records, found...)
	}
	return slices.DeleteFunc(records, func(rec *v1alpha1.Termination) bool { return rec.Spec.Container != "" }), nil
}

func (c *Cluster) recordsIn(ctx context.Context, namespace string, selector labels.Selector) ([]*v1alpha1.Termination, error) {
	var records []*v1alpha1.Termination
	err := kubeclient.EachPage(ctx, c, &v1alpha1.TerminationList{}, func(page *v1alpha1.TerminationList) {
		for i := range page.Items {
			records = append(records, forOutput(&page.Items[i]))
		}
	}, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
	if notServed(err) {
		return nil, ErrNotInstalled
	} else if err != nil {
		return nil, fmt.Errorf("listing records: %w", err)
	}
	return records, nil
}

func forOutput(rec *v1alpha1.Termination) *v1alpha1.Termination {
	rec.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.KindTermination))
	rec.ManagedFields = nil
	return rec
}

// WatchRecords sends each record that [Cluster.Records] would list, and then each change, until ctx ends.
func (c *Cluster) WatchRecords(ctx context.Context, namespace string) <-chan *v1alpha1.Termination {
	changes := make(chan *v1alpha1.Termination)
	places := []string{namespace}
	if namespace != "" && namespace != c.SystemNamespace && c.List(ctx, &v1alpha1.TerminationList{}, client.InNamespace(c.SystemNamespace), client.Limit(1)) == nil {
		places = append(places, c.SystemNamespace)
	}
	for _, place := range places {
		events := c.listAndWatch(ctx, &v1alpha1.Termination{}, &v1alpha1.TerminationList{}, client.ListOptions{Namespace: place})
		go func() {
			for event := range events {
				if rec, ok := event.Object.(*v1alpha1.Termination); ok && event.Type != watch.Deleted && belongsTo(rec, namespace) {
					select {
					case changes <- forOutput(rec.DeepCopy()):
					case <-ctx.Done():
					}
				}
			}
		}()
	}
	return changes
}

// listAndWatch lists and then watches, and starts over when the watch breaks.
func (c *Cluster) listAndWatch(ctx context.Context, example client.Object, empty client.ObjectList, filter client.ListOptions) <-chan watch.Event {
	options := func(raw metav1.ListOptions) *client.ListOptions {
		merged := filter
		merged.Raw, merged.Limit, merged.Continue = &raw, raw.Limit, raw.Continue
		return &merged
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			list := empty.DeepCopyObject().(client.ObjectList)
			return list, c.List(ctx, list, options(raw))
		},
		WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			return c.Watch(ctx, empty.DeepCopyObject().(client.ObjectList), options(raw))
		},
	}
	_, _, watcher, _ := watchtools.NewIndexerInformerWatcher(source, example)
	context.AfterFunc(ctx, watcher.Stop)
	return watcher.ResultChan()
}
