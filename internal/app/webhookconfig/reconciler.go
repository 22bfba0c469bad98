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
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube"
)

const (
	checkPeriod = 10 * time.Second
	retryPeriod = 250 * time.Millisecond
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

// Reconciler keeps the CA and the signed entries in both configurations, and guards the
// webhooks' port. Every replica runs one; optimistic locks settle their races.
type Reconciler struct {
	gate
	options   Options
	changed   chan struct{}
	published atomic.Bool
}

// NewReconciler returns a keeper that refuses every call until it has read the configurations.
func NewReconciler(options Options) *Reconciler {
	return &Reconciler{
		gate:    gate{clock: options.Clock, called: map[string][]path{}, failed: map[string]serial{}},
		options: options, changed: make(chan struct{}, 1),
	}
}

// Ready returns an error until the API server has been told to trust us.
func (k *Reconciler) Ready() error {
	if !k.published.Load() {
		return errors.New("the webhook configurations do not have the CA yet")
	}
	return nil
}

// Run keeps the configurations until ctx ends.
func (k *Reconciler) Run(ctx context.Context) error {
	var lastProblem string
	for {
		pause := checkPeriod
		if err := k.Sync(ctx); err != nil && ctx.Err() == nil {
			if err.Error() != lastProblem && !kube.IsStale(err) && !errors.Is(err, errNoCredentials) {
				log.FromContext(ctx).Error(err, "Could not bring the webhook configurations up to date")
			}
			lastProblem, pause = err.Error(), retryPeriod
		}
		select {
		case <-ctx.Done():
			return nil
		case <-k.changed:
		case <-time.After(pause):
		}
	}
}

var errNoCredentials = errors.New("the certificates have not been loaded yet")

// Sync makes one pass. It writes nothing where all is well.
func (k *Reconciler) Sync(ctx context.Context) error {
	if k.options.Credentials.CA() == "" {
		return errNoCredentials
	}
	err := errors.Join(
		publish(ctx, k, "MutatingWebhookConfiguration", mutating(&admissionv1.MutatingWebhookConfiguration{})),
		publish(ctx, k, "ValidatingWebhookConfiguration", validating(&admissionv1.ValidatingWebhookConfiguration{})),
	)
	if err == nil {
		k.published.Store(true)
	}
	return err
}

func publish[W any](ctx context.Context, k *Reconciler, kind string, c configuration[W]) error {
	o := k.options
	if err := o.Live.Get(ctx, client.ObjectKey{Name: o.Service.Name}, c.Object); err != nil {
		return fmt.Errorf("reading %s %s: %w", kind, o.Service.Name, err)
	}
	ca, key := []byte(o.Credentials.CA()), o.Credentials.SigningKey()
	k.update(kind, c.called(), key)

	// The replicas are read second, so that no write undoes one that was made from a later list of them.
	var replicas corev1.PodList
	if err := o.Live.List(ctx, &replicas, client.InNamespace(o.Service.Namespace), client.MatchingLabels(o.Service.Spec.Selector)); err != nil {
		return fmt.Errorf("listing the controller's pods: %w", err)
	}
	_, requested := c.GetAnnotations()[AnnotationRotate]
	seen := situation{called: c.called(), replicas: replicas.Items, requested: requested, failed: k.lastFailure(kind), now: o.Clock.Now()}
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
	k.update(kind, c.called(), key)
	log.FromContext(ctx).Info("Wrote the webhook entries", "kind", kind, "signed", next.current != unsigned)
	return nil
}
