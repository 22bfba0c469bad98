package webhookconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/api/v1alpha1"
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
	Writer client.Writer
	// Cached reads policies from the cache.
	Cached, Live client.Reader
	Credentials  Credentials
	Clock        clock.PassiveClock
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
	// delaying is what both configurations were last seen to cover.
	delaying atomic.Pointer[delaying]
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

// Covers reports whether the removals of the policy's pods reach us as its prepare hooks ask, and no others.
func (r *Reconciler) Covers(policy *v1alpha1.TerminationPolicy) bool {
	key := client.ObjectKeyFromObject(policy)
	wantsHold, wanted := delayingAmong([]v1alpha1.TerminationPolicy{*policy}, r.options.Clock.Now())[key]
	holds, covered := ptr.Deref(r.delaying.Load(), nil)[key]
	return wanted == covered && wantsHold == holds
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
	deletes, deletesErr := publish(ctx, r, "MutatingWebhookConfiguration", mutating(&admissionv1.MutatingWebhookConfiguration{}))
	evictions, evictionsErr := publish(ctx, r, "ValidatingWebhookConfiguration", validating(&admissionv1.ValidatingWebhookConfiguration{}))
	if err := errors.Join(deletesErr, evictionsErr); err != nil {
		return err
	}
	if maps.Equal(deletes, evictions) {
		r.delaying.Store(&deletes)
	}
	r.published.Store(true)
	return nil
}

func (r *Reconciler) listDelaying(ctx context.Context, reader client.Reader) (delaying, error) {
	var policies v1alpha1.TerminationPolicyList
	if err := reader.List(ctx, &policies, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing policies: %w", err)
	}
	return delayingAmong(policies.Items, r.options.Clock.Now()), nil
}

// publish brings one configuration up to date, and returns the policies whose prepare hooks it then covers.
func publish[W any](ctx context.Context, r *Reconciler, kind string, c configuration[W]) (delaying, error) {
	o := r.options
	if err := o.Live.Get(ctx, client.ObjectKey{Name: o.Service.Name}, c.Object); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", kind, o.Service.Name, err)
	}
	ca, key := []byte(o.Credentials.CA()), o.Credentials.SigningKey()
	r.update(kind, c.called(), key)

	// The replicas are read second, so that no write undoes one that was made from a later list of them.
	var replicas corev1.PodList
	if err := o.Live.List(ctx, &replicas, client.InNamespace(o.Service.Namespace), client.MatchingLabels(o.Service.Spec.Selector)); err != nil {
		return nil, fmt.Errorf("listing the controller's pods: %w", err)
	}
	_, requested := c.GetAnnotations()[AnnotationRotate]
	seen := situation{called: c.called(), replicas: replicas.Items, requested: requested, failed: r.lastFailure(kind), now: o.Clock.Now()}
	next := seen.next()

	before, _ := c.DeepCopyObject().(client.Object)
	if next != seen.published() {
		delete(c.GetAnnotations(), AnnotationRotate)
	}
	// A write rests on a live list, so that a cache which lags cannot take away the entry that the other replica has just written.
	var policies delaying
	for _, reader := range []client.Reader{o.Cached, o.Live} {
		listed, err := r.listDelaying(ctx, reader)
		if err != nil {
			return nil, err
		}
		if c.complete(next, ca, key, listed); next != (rotation{}) {
			policies = listed
		}
		if equality.Semantic.DeepEqual(before, c.Object) {
			return policies, nil
		}
	}
	if err := o.Writer.Patch(ctx, c.Object, client.StrategicMergeFrom(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, fmt.Errorf("writing the entries of %s %s: %w", kind, o.Service.Name, err)
	}
	r.update(kind, c.called(), key)
	log.FromContext(ctx).Info("Wrote the webhook entries", "kind", kind, "signed", next.current != unsigned)
	return policies, nil
}

// Watch starts a pass of [Reconciler.Run] whenever a configuration, a replica or a policy with prepare changes, until ctx ends.
// It has a cache of its own beside the manager's, which holds only the pods that name a policy.
func (r *Reconciler) Watch(ctx context.Context, config *rest.Config, shared cache.Informers) error {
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
	policies, err := shared.GetInformer(ctx, &v1alpha1.TerminationPolicy{})
	if err == nil {
		_, err = policies.AddEventHandler(toolscache.FilteringResourceEventHandler{FilterFunc: mayHavePrepare, Handler: toolscache.ResourceEventHandlerFuncs{
			AddFunc: wake, DeleteFunc: wake,
			UpdateFunc: func(before, after any) {
				if before.(client.Object).GetGeneration() != after.(client.Object).GetGeneration() {
					wake(after)
				}
			},
		}})
	}
	if err != nil {
		return fmt.Errorf("watching policies: %w", err)
	}
	return informers.Start(ctx)
}

func mayHavePrepare(item any) bool {
	policy, known := item.(*v1alpha1.TerminationPolicy)
	return !known || len(policy.Spec.Prepare) > 0
}
