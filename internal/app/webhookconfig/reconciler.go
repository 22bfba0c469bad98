package webhookconfig

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube/periodic"
)

// Credentials is what all replicas share. Both are empty until they are loaded.
type Credentials interface {
	// CA is the certificate, as PEM, by which the API server knows a replica.
	CA() string
	// SigningKey signs the paths by which a replica knows the API server.
	SigningKey() []byte
}

// Options is what a [Reconciler] works with.
type Options struct {
	Writer      client.Writer
	Live        client.Reader
	Credentials Credentials
	Clock       clock.PassiveClock
	// Service leads to the replicas. Both configurations have its name.
	Service *corev1.Service
}

// Reconciler writes the CA and the signed entries into both configurations, and guards the
// webhooks' port. Every replica runs one, and optimistic locks resolve their races.
type Reconciler struct {
	gate
	options   Options
	changed   chan struct{}
	published atomic.Bool
}

// NewReconciler returns a reconciler that refuses every call until it has read the configurations.
func NewReconciler(options Options) *Reconciler {
	return &Reconciler{
		gate:    gate{clock: options.Clock, called: map[string][]path{}, failed: map[string]serial{}},
		options: options, changed: make(chan struct{}, 1),
	}
}

// Ready returns an error until the API server has been told to trust us.
func (r *Reconciler) Ready() error {
	if !r.published.Load() {
		return errors.New("the webhook configurations do not have the CA yet")
	}
	return nil
}

// Run reconciles the configurations until ctx ends.
func (r *Reconciler) Run(ctx context.Context) error {
	return periodic.Loop{
		Sync: r.Sync, Period: 10 * time.Second, RetryAfter: 250 * time.Millisecond, Wake: r.changed,
		Failure: "Could not bring the webhook configurations up to date",
	}.Start(ctx)
}

// Sync makes one pass. It writes only the configurations that have to change.
func (r *Reconciler) Sync(ctx context.Context) error {
	if r.options.Credentials.CA() == "" {
		return periodic.ErrNotYet
	}
	err := errors.Join(
		publish(ctx, r, "MutatingWebhookConfiguration", mutating(&admissionv1.MutatingWebhookConfiguration{})),
		publish(ctx, r, "ValidatingWebhookConfiguration", validating(&admissionv1.ValidatingWebhookConfiguration{})),
	)
	if err == nil {
		r.published.Store(true)
	}
	return err
}

func publish[W any](ctx context.Context, r *Reconciler, kind string, c configuration[W]) error {
	o := r.options
	if err := o.Live.Get(ctx, client.ObjectKey{Name: o.Service.Name}, c.Object); err != nil {
		return fmt.Errorf("reading %s %s: %w", kind, o.Service.Name, err)
	}
	ca, key := []byte(o.Credentials.CA()), o.Credentials.SigningKey()
	r.update(kind, c.called(), key)

	// The replicas are read second, so that no write undoes one that was made from a later list of them.
	var replicas corev1.PodList
	if err := o.Live.List(ctx, &replicas, client.InNamespace(o.Service.Namespace), client.MatchingLabels(o.Service.Spec.Selector)); err != nil {
		return fmt.Errorf("listing the controller's pods: %w", err)
	}
	_, requested := c.GetAnnotations()[AnnotationRotate]
	seen := situation{called: c.called(), replicas: replicas.Items, requested: requested, failed: r.lastFailure(kind), now: o.Clock.Now()}
	next := seen.next()

	before, _ := c.DeepCopyObject().(client.Object)
	c.complete(next, ca, key)
	if next != seen.published() {
		delete(c.GetAnnotations(), AnnotationRotate)
	}
	if equality.Semantic.DeepEqual(before, c.Object) {
		return nil
	}
	if err := o.Writer.Patch(ctx, c.Object, client.StrategicMergeFrom(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("writing the entries of %s %s: %w", kind, o.Service.Name, err)
	}
	r.update(kind, c.called(), key)
	log.FromContext(ctx).Info("Wrote the webhook entries", "kind", kind, "signed", next.current != unsigned)
	return nil
}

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
