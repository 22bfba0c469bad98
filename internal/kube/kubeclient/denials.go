package kubeclient

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"k8s.io/client-go/transport"
)

// ConfirmDenials makes Forbidden an answer that callers can act on. An API server that has just started denies
// everything until it has read the cluster's roles, and that must fail like an outage. The client must be allowed to get the namespace.
func ConfirmDenials(namespace string) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper { return denials{next, namespace} }
}

type denials struct {
	next      http.RoundTripper
	namespace string
}

// RoundTrip sends a request that was denied once more, after the server has granted another.
func (d denials) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusForbidden {
		return response, err
	}
	status, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	// Only its words tell the authorizer's denial from a refusal by admission.
	if !bytes.Contains(status, []byte(`" cannot `)) {
		response.Body = io.NopCloser(bytes.NewReader(status))
		return response, nil
	}
	if err := d.knowsOurRights(request); err != nil {
		return nil, err
	}
	again := request.Clone(request.Context())
	if request.GetBody != nil {
		if again.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
	return d.next.RoundTrip(again)
}

func (d denials) knowsOurRights(denied *http.Request) error {
	probe := denied.Clone(denied.Context()) // It has the credentials.
	probe.Method, probe.Body, probe.GetBody, probe.ContentLength = http.MethodGet, http.NoBody, nil, 0
	probe.URL.Path, probe.URL.RawPath, probe.URL.RawQuery = "/api/v1/namespaces/"+d.namespace, "", ""
	probe.Header.Del("Accept")
	response, err := d.next.RoundTrip(probe)
	if err != nil {
		return err
	}
	if _ = response.Body.Close(); response.StatusCode == http.StatusForbidden {
		return fmt.Errorf("the API server denies this and even a read of namespace %s: it has just started, or Postlude's ClusterRole or its binding is missing", d.namespace)
	}
	return nil
}
