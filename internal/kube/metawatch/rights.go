package metawatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube/finalizer"
)

// retainedRole is a ClusterRole that the chart leaves without rules. The rights on
// a kind go with its entry in extraKinds, so we copy them there while we have them,
// and drop them once the kind is no longer granted and carries none of our finalizers.
const retainedRole = "postlude-held-kinds"

// retainRights keeps that role up to date until ctx ends.
func (w *Watcher) retainRights(ctx context.Context) {
	for {
		var again <-chan time.Time
		final, err := w.updateRole(ctx)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Could not update the rights on kinds that have finalizers", "clusterRole", retainedRole)
		}
		if err != nil || !final {
			again = time.After(UnavailableRecheck)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.started:
		case <-again:
		}
	}
}

// updateRole reports whether every rule that is left is for a granted kind.
func (w *Watcher) updateRole(ctx context.Context) (final bool, err error) {
	var role rbacv1.ClusterRole
	if err := w.live.Get(ctx, client.ObjectKey{Name: retainedRole}, &role); err != nil {
		return false, fmt.Errorf("reading the role: %w", err)
	}
	var rules []rbacv1.PolicyRule
	var errs []error
	final = true
	for _, resource := range w.withWatchedExtras(resourcesOf(role.Rules)) {
		granted, needed, err := w.assess(ctx, resource)
		errs, final = append(errs, err), final && (granted || !needed)
		if granted || needed {
			rules = append(rules, rbacv1.PolicyRule{
				APIGroups: []string{resource.Group}, Resources: []string{resource.Resource}, Verbs: []string{"get", "list", "watch", "patch", "delete"},
			})
		}
	}
	if !equality.Semantic.DeepEqual(role.Rules, rules) {
		role.Rules = rules
		errs = append(errs, w.writer.Update(ctx, &role))
	}
	return final, errors.Join(errs...)
}

func resourcesOf(rules []rbacv1.PolicyRule) []schema.GroupResource {
	var resources []schema.GroupResource
	for _, rule := range rules {
		if len(rule.APIGroups) == 1 && len(rule.Resources) == 1 {
			resources = append(resources, schema.GroupResource{Group: rule.APIGroups[0], Resource: rule.Resources[0]})
		}
	}
	return resources
}

// withWatchedExtras adds the resources of the extraKinds that are in use.
func (w *Watcher) withWatchedExtras(resources []schema.GroupResource) []schema.GroupResource {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, kind := range w.grants.Extra {
		if informer := w.informers[kind]; informer != nil && !slices.Contains(resources, informer.mapping.Resource.GroupResource()) {
			resources = append(resources, informer.mapping.Resource.GroupResource())
		}
	}
	return resources
}

// assess says whether a resource is granted and, if not, whether it may still carry
// our finalizers. If so, it is watched: no policy selects it any more, so the
// controllers finish the teardowns under way and remove the other finalizers.
func (w *Watcher) assess(ctx context.Context, resource schema.GroupResource) (granted, needed bool, err error) {
	served, err := w.mapper.KindFor(resource.WithVersion(""))
	if meta.IsNoMatchError(err) {
		return false, true, nil // Its objects may be back once it is served again.
	} else if err != nil {
		return false, true, fmt.Errorf("looking for %s: %w", resource, err)
	}
	kind := served.GroupKind()
	if slices.Contains(w.grants.All(), kind) {
		return true, false, nil
	}
	w.setRetired(kind, true)
	informer, err := w.informer(ctx, kind)
	if IsUnavailable(err) {
		return false, true, nil
	} else if err != nil {
		return false, true, err
	}
	needed = slices.ContainsFunc(informer.GetStore().List(), func(item any) bool { return len(finalizer.Ours(item.(metav1.Object))) > 0 })
	if !needed {
		w.setRetired(kind, false)
		w.drop(informer)
	}
	return false, needed, nil
}

func (w *Watcher) setRetired(kind schema.GroupKind, retired bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if retired {
		w.retired.Insert(kind)
	} else {
		w.retired.Delete(kind)
	}
}
