// Package certs issues and renews the certificate that the webhooks and the notice endpoint serve.
//
// The CA is written into every injected pod, where it stays for the pod's life.
// So the CA lasts for decades and only the serving certificate is rotated,
// which the usual rotators, renewing both, cannot do.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"
)

const (
	caLife      = 30 * 365 * 24 * time.Hour
	servingLife = 90 * 24 * time.Hour
	renewBefore = 30 * 24 * time.Hour
	// backdate allows for nodes whose clocks are behind.
	backdate = time.Hour
)

// pair is a certificate and its key, as PEM.
type pair struct{ cert, key []byte }

func (p pair) parse() (tls.Certificate, error) { return tls.X509KeyPair(p.cert, p.key) }

type bundle struct{ ca, serving pair }

// renew returns a bundle that is good for serving name, changing as little as it can.
func renew(have bundle, name string, now time.Time) (bundle, error) {
	ca, err := have.ca.parse()
	if err != nil || !ca.Leaf.IsCA || now.After(ca.Leaf.NotAfter) {
		if have.ca, err = issue(caTemplate(now), nil); err != nil {
			return bundle{}, fmt.Errorf("making the CA: %w", err)
		}
		if ca, err = have.ca.parse(); err != nil {
			return bundle{}, fmt.Errorf("reading the new CA: %w", err)
		}
	}
	serving, err := have.serving.parse()
	if err == nil && serving.Leaf.CheckSignatureFrom(ca.Leaf) == nil && serving.Leaf.VerifyHostname(name) == nil &&
		now.Add(renewBefore).Before(serving.Leaf.NotAfter) {
		return have, nil
	}
	if have.serving, err = issue(servingTemplate(name, now), &ca); err != nil {
		return bundle{}, fmt.Errorf("making the serving certificate: %w", err)
	}
	return have, nil
}

func caTemplate(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: "postlude"},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(caLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign,
	}
}

func servingTemplate(name string, now time.Time) *x509.Certificate {
	return &x509.Certificate{
		DNSNames:  []string{name},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(servingLife),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
}

// issue signs with ca, or for nil with the new key itself.
func issue(template *x509.Certificate, ca *tls.Certificate) (pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return pair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return pair{}, err
	}
	return pair{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
