package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount/"

// label sets the label "left" of a ConfigMap to this pod's name, as the pod's service account.
func label(configMap string) error {
	ca, caErr := os.ReadFile(serviceAccountDir + "ca.crt")
	token, tokenErr := os.ReadFile(serviceAccountDir + "token")
	namespace, namespaceErr := os.ReadFile(serviceAccountDir + "namespace")
	pod, podErr := os.Hostname()
	if err := errors.Join(caErr, tokenErr, namespaceErr, podErr); err != nil {
		return err
	}
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	url := fmt.Sprintf("https://%s/api/v1/namespaces/%s/configmaps/%s", server, namespace, configMap)
	request, err := http.NewRequest(http.MethodPatch, url, strings.NewReader(fmt.Sprintf(`{"metadata": {"labels": {"left": %q}}}`, pod)))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	request.Header.Set("Content-Type", "application/merge-patch+json")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return send(request)
}
