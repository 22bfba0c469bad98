package metawatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/kube/periodic"
)

// retainedRole is a ClusterRole that the chart leaves without rules. The rights on
// a kind go with its entry in extraKinds, so we copy them there while we have them,
// and drop them once the kind is no longer granted and carries none of our finalizers.
const retainedRole = "postlude-held-kinds"

// updateRole asks for another try while a rule is left for a kind that is not granted.
func (w *Watcher) updateRole(ctx context.Context) error {
	var role rbacv1.ClusterRole
	if err := w.live.Get(ctx, client.ObjectKey{Name: retainedRole}, &role); err != nil {
		return fmt.Errorf("reading the role: %w", err)
	}
	var rules []rbacv1.PolicyRule
	var errs []error
	var unfinished error
	for _, resource := range w.withWatchedExtras(resourcesOf(role.Rules)) {
		granted, needed, err := w.assess(ctx, resource)
		if errs = append(errs, err); needed {
			unfinished = periodic.ErrNotYet
		}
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
	return cmp.Or(errors.Join(errs...), unfinished)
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
	w.retired.Store(kind, true)
	informer, err := w.informer(ctx, kind)
	if IsUnavailable(err) {
		return false, true, nil
	} else if err != nil {
		return false, true, err
	}
	objects, err := informer.list(ctx, metav1.NamespaceAll)
	if err != nil || slices.ContainsFunc(objects, func(object *metav1.PartialObjectMetadata) bool { return len(finalizer.Ours(object)) > 0 }) {
		return false, true, err
	}
	w.retired.Delete(kind)
	w.drop(informer)
	return false, false, nil
}
