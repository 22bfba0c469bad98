package certs

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/kube/periodic"
	"postlude.dev/postlude/internal/record/metrics"
)

const (
	keyCACert = "ca.crt"
	keyCAKey  = "ca.key"
)

// Rotator stores the certificates in a Secret and renews them. Every replica runs one, and optimistic locks resolve their races.
type Rotator struct {
	Writer client.Writer
	Live   client.Reader
	Clock  clock.PassiveClock
	// Secret is where the certificates are stored.
	Secret client.ObjectKey
	// ServerName is the Service's DNS name.
	ServerName string

	loaded atomic.Pointer[loaded]
}

type loaded struct {
	bundle  bundle
	serving tls.Certificate
}

var errNotLoaded = errors.New("the serving certificate has not been loaded yet")

// Certificate is for [tls.Config.GetCertificate].
func (r *Rotator) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := r.loaded.Load(); current != nil {
		return &current.serving, nil
	}
	return nil, errNotLoaded
}

// CA returns the CA as PEM. It is there by the time that a request can be served.
func (r *Rotator) CA() string {
	if current := r.loaded.Load(); current != nil {
		return string(current.bundle.ca.cert)
	}
	return ""
}

// SigningKey returns a secret that all replicas share for as long as they share the CA.
func (r *Rotator) SigningKey() []byte {
	current := r.loaded.Load()
	if current == nil {
		return nil
	}
	mac := hmac.New(sha256.New, current.bundle.ca.key)
	mac.Write([]byte("webhook paths"))
	return mac.Sum(nil)
}

// Ready returns an error until there is a certificate to serve.
func (r *Rotator) Ready() error {
	_, err := r.Certificate(nil)
	return err
}

// Run renews the certificates until ctx ends.
func (r *Rotator) Run(ctx context.Context) error {
	return periodic.Loop{
		Sync:       func(ctx context.Context) error { return r.Sync(ctx, r.Clock.Now()) },
		Period:     10 * time.Second,
		RetryAfter: 500 * time.Millisecond,
		Failure:    "Could not bring the certificates up to date",
	}.Start(ctx)
}

// Sync makes one pass. It writes only if the Secret has to change.
func (r *Rotator) Sync(ctx context.Context, now time.Time) error {
	current, err := r.store(ctx, now)
	if err != nil {
		return fmt.Errorf("storing the certificates in Secret %s: %w", r.Secret, err)
	}
	serving, err := current.serving.parse()
	if err != nil {
		return fmt.Errorf("reading the serving certificate: %w", err)
	}
	r.loaded.Store(&loaded{bundle: current, serving: serving})
	metrics.CertificateExpiry.Set(float64(serving.Leaf.NotAfter.Unix()))
	return nil
}

func (r *Rotator) store(ctx context.Context, now time.Time) (bundle, error) {
	secret, err := kubeclient.Find[corev1.Secret](ctx, r.Live, r.Secret.Namespace, r.Secret.Name)
	if err != nil {
		return bundle{}, err
	}
	var have bundle
	if secret != nil {
		have = bundle{
			ca:      pair{secret.Data[keyCACert], secret.Data[keyCAKey]},
			serving: pair{secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]},
		}
	}
	if _, err := have.ca.parse(); err != nil && r.loaded.Load() != nil {
		have.ca = r.loaded.Load().bundle.ca // Running pods trust this CA, so it is restored if the Secret is lost.
	}
	next, err := renew(have, r.ServerName, now)
	if err != nil {
		return bundle{}, err
	}
	data := map[string][]byte{
		keyCACert: next.ca.cert, keyCAKey: next.ca.key,
		corev1.TLSCertKey: next.serving.cert, corev1.TLSPrivateKeyKey: next.serving.key,
	}
	switch {
	case secret == nil:
		return next, r.Writer.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Secret.Namespace, Name: r.Secret.Name}, Data: data})
	case maps.EqualFunc(secret.Data, data, bytes.Equal):
		return next, nil
	}
	secret.Data = data
	return next, r.Writer.Update(ctx, secret)
}
