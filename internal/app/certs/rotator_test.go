package certs

import (
	"bytes"
	"crypto/x509"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestTheServingCertificateRotatesUnderOneCA(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster := fake.NewClientBuilder().Build()
	replica := func() *Rotator {
		return &Rotator{Writer: cluster, Live: cluster, Secret: client.ObjectKey{Namespace: "ns", Name: "certs"}, ServerName: "postlude.ns.svc"}
	}
	first, second, now, secret := replica(), replica(), time.Now(), &corev1.Secret{}
	if first.Ready() == nil {
		t.Error("it is ready without a certificate")
	}
	check(first.Sync(t.Context(), now))
	check(first.Ready())
	signingKey := first.SigningKey()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(first.CA()))

	// serves returns the serial number of a certificate that a pod of the first day accepts.
	serves := func(r *Rotator, at time.Time) string {
		t.Helper()
		check(r.Sync(t.Context(), at))
		serving, err := r.Certificate(nil)
		check(err)
		_, err = serving.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: r.ServerName, CurrentTime: at})
		check(err)
		if len(signingKey) == 0 || !bytes.Equal(r.SigningKey(), signingKey) {
			t.Error("the signing key is not that of the first day")
		}
		return serving.Leaf.SerialNumber.String()
	}
	original := serves(first, now)
	if serves(second, now.Add(servingLife-renewBefore-time.Hour)) != original {
		t.Error("a good certificate was replaced")
	}
	if check(cluster.Get(t.Context(), first.Secret, secret)); secret.ResourceVersion != "1" {
		t.Error("the Secret was written with nothing to change")
	}
	if serves(second, now.Add(servingLife-renewBefore+time.Hour)) == original {
		t.Error("a certificate near its end was kept")
	}
	check(cluster.Delete(t.Context(), secret))
	serves(first, now.Add(5*365*24*time.Hour))
}
