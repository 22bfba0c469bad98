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
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
	"postlude.dev/postlude/internal/record/metrics"
)

const (
	checkPeriod = 10 * time.Second
	retryPeriod = 500 * time.Millisecond

	keyCACert = "ca.crt"
	keyCAKey  = "ca.key"
)

// Rotator keeps the certificates in a Secret. Every replica runs one; optimistic locks settle their races.
type Rotator struct {
	Writer client.Writer
	Live   client.Reader
	// Secret is where the certificates are kept.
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
func (k *Rotator) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if now := k.loaded.Load(); now != nil {
		return &now.serving, nil
	}
	return nil, errNotLoaded
}

// CA returns the CA as PEM. It is there by the time that a request can be served.
func (k *Rotator) CA() string {
	if now := k.loaded.Load(); now != nil {
		return string(now.bundle.ca.cert)
	}
	return ""
}

// SigningKey returns a secret that all replicas share for as long as they share the CA.
func (k *Rotator) SigningKey() []byte {
	now := k.loaded.Load()
	if now == nil {
		return nil
	}
	mac := hmac.New(sha256.New, now.bundle.ca.key)
	mac.Write([]byte("webhook paths"))
	return mac.Sum(nil)
}

// Ready returns an error until there is a certificate to serve.
func (k *Rotator) Ready() error {
	if k.loaded.Load() == nil {
		return errNotLoaded
	}
	return nil
}

// NeedLeaderElection tells the manager that every replica runs it.
func (*Rotator) NeedLeaderElection() bool { return false }

// Start keeps the certificates until ctx ends.
func (k *Rotator) Start(ctx context.Context) error {
	var lastProblem string
	for {
		pause := checkPeriod
		if err := k.Sync(ctx, time.Now()); err != nil && ctx.Err() == nil {
			if err.Error() != lastProblem && !kube.IsStale(err) {
				log.FromContext(ctx).Error(err, "Could not bring the certificates up to date")
			}
			lastProblem, pause = err.Error(), retryPeriod
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// Sync makes one pass. It writes nothing where all is well.
func (k *Rotator) Sync(ctx context.Context, now time.Time) error {
	current, err := k.store(ctx, now)
	if err != nil {
		return fmt.Errorf("keeping Secret %s: %w", k.Secret, err)
	}
	serving, err := current.serving.parse()
	if err != nil {
		return fmt.Errorf("reading the serving certificate: %w", err)
	}
	k.loaded.Store(&loaded{bundle: current, serving: serving})
	metrics.CertificateExpiry.Set(float64(serving.Leaf.NotAfter.Unix()))
	return nil
}

func (k *Rotator) store(ctx context.Context, now time.Time) (bundle, error) {
	secret, err := kubeclient.Find[corev1.Secret](ctx, k.Live, k.Secret.Namespace, k.Secret.Name)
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
	if _, err := have.ca.parse(); err != nil && k.loaded.Load() != nil {
		have.ca = k.loaded.Load().bundle.ca // Running pods trust this one, so a lost Secret must not cost it.
	}
	next, err := renew(have, k.ServerName, now)
	if err != nil {
		return bundle{}, err
	}
	data := map[string][]byte{
		keyCACert: next.ca.cert, keyCAKey: next.ca.key,
		corev1.TLSCertKey: next.serving.cert, corev1.TLSPrivateKeyKey: next.serving.key,
	}
	switch {
	case secret == nil:
		return next, k.Writer.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.Secret.Namespace, Name: k.Secret.Name}, Data: data})
	case maps.EqualFunc(secret.Data, data, bytes.Equal):
		return next, nil
	}
	secret.Data = data
	return next, k.Writer.Update(ctx, secret)
}
