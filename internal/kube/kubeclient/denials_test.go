package kubeclient

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func TestOnlyADenialThatStandsIsForbidden(t *testing.T) {
	const denial = `User "postlude" cannot create resource "pods"`
	for name, c := range map[string]struct {
		// starting is how many requests the server denies before it knows its roles. It then refuses a create with refusal, if that is set.
		starting           int32
		refusal            string
		fails, isForbidden bool
		requestsInAll      int32
	}{
		"all is well":                      {requestsInAll: 1},
		"the server has just started":      {starting: 100, fails: true, requestsInAll: 2},
		"it has read its roles since":      {starting: 1, requestsInAll: 3},
		"we lack the right":                {refusal: denial, fails: true, isForbidden: true, requestsInAll: 3},
		"admission refuses, and only once": {refusal: "exceeded quota", fails: true, isForbidden: true, requestsInAll: 1},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				refusal := c.refusal
				if requests.Add(1) <= c.starting {
					refusal = denial
				} else if r.Method == http.MethodGet && r.URL.Path == "/api/v1/namespaces/ours" {
					refusal = ""
				}
				if refusal == "" {
					_, _ = io.Copy(w, r.Body)
					return
				}
				status := apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New(refusal)).Status()
				status.Kind, status.APIVersion = "Status", "v1"
				w.WriteHeader(http.StatusForbidden)
				_ = json.NewEncoder(w).Encode(status)
			}))
			defer server.Close()
			config := &rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
			config.Wrap(ConfirmDenials("ours"))

			pod, err := corev1client.NewForConfigOrDie(config).Pods("shop").Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db"}}, metav1.CreateOptions{})
			if (err != nil) != c.fails || apierrors.IsForbidden(err) != c.isForbidden || (err == nil && pod.Name != "db") {
				t.Errorf("got the pod %q and the error %v", pod.Name, err)
			}
			if got := requests.Load(); got != c.requestsInAll {
				t.Errorf("it took %d requests, want %d", got, c.requestsInAll)
			}
		})
	}
}
