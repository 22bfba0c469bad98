package webhookconfig

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Watch starts a pass of [Reconciler.Run] whenever a configuration or a replica changes, until ctx ends.
// It has a cache of its own, since the manager's holds only the pods that name a policy.
func (r *Reconciler) Watch(ctx context.Context, config *rest.Config) error {
	service := r.options.Service
	byName := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", service.Name)}
	watched := map[client.Object]cache.ByObject{
		&admissionv1.MutatingWebhookConfiguration{}:   byName,
		&admissionv1.ValidatingWebhookConfiguration{}: byName,
		&corev1.Pod{}: {Namespaces: map[string]cache.Config{service.Namespace: {LabelSelector: labels.SelectorFromSet(service.Spec.Selector)}}},
	}
	informers, err := cache.New(config, cache.Options{ByObject: watched})
	if err != nil {
		return fmt.Errorf("watching the webhook configurations: %w", err)
	}
	wake := func(any) {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
	handler := toolscache.ResourceEventHandlerFuncs{AddFunc: wake, UpdateFunc: func(_, object any) { wake(object) }, DeleteFunc: wake}
	for object := range watched {
		informer, err := informers.GetInformer(ctx, object)
		if err == nil {
			_, err = informer.AddEventHandler(handler)
		}
		if err != nil {
			return fmt.Errorf("watching %T: %w", object, err)
		}
	}
	return informers.Start(ctx)
}
