package hook

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/hook/driver"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

func inventory() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "inventory"},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": "inventory"},
			Ports:    []corev1.ServicePort{{Name: "web", Port: 80, TargetPort: intstr.FromString("http")}},
		},
	}
}

func receiverPod(ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: testNamespace, Name: "inventory", Labels: map[string]string{"app": "inventory"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}}}},
		Status:     corev1.PodStatus{PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func httpHook(name, fields string) string {
	return fmt.Sprintf("{name: %s, http: {service: {name: inventory, port: 80}, path: '/gone?a=b'}, %s}", name, fields)
}

// httpWorld connects every call to the handler, whatever its address.
func httpWorld(t *testing.T, hooks string, service *corev1.Service, handler http.HandlerFunc) *world {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	w := newWorld(t, "["+hooks+"]", service, receiverPod("192.0.2.1"))
	w.runner.calls.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	return w
}

// finish reconciles until the hooks have ended, and lets each backoff pass.
func (w *world) finish() {
	for progress := w.reconcile(); !progress.Done; progress = w.reconcile() {
		if strings.Contains(progress.Waiting, "tried again") {
			w.pass(progress.RecheckIn)
		} else {
			<-w.woken
		}
	}
}

func TestOneCallCostsTwoWritesAndIsACloudEvent(t *testing.T) {
	w := httpWorld(t, httpHook("h", ""), inventory(), func(rw http.ResponseWriter, r *http.Request) {
		var told notice.Notice
		err := json.NewDecoder(r.Body).Decode(&told)
		fmt.Fprintln(rw, err, r.Method, r.Host, r.URL, r.Header.Get("Ce-Specversion"), r.Header.Get("Ce-Type"), r.Header.Get("Ce-Source"),
			r.Header.Get(notice.HeaderReason), told.Name, told.Deadline.IsZero())
	})
	w.finish()
	want := "<nil> POST inventory.shop.svc /gone?a=b 1.0 dev.postlude.after /apis/postlude.dev/v1alpha1/namespaces/shop/teardownpolicies/p Deletion db false\n"
	if got := w.expect(v1alpha1.ResultSucceeded, 1, "").Output; got != want || w.writes != 2 {
		t.Errorf("after %d writes the receiver saw %q", w.writes, got)
	}
}

func TestTheEventIDDiffersBetweenHooksOnly(t *testing.T) {
	ids := make(chan string, 4)
	w := httpWorld(t, httpHook("a", "retries: 1")+","+httpHook("b", "retries: 0"), inventory(), func(rw http.ResponseWriter, r *http.Request) {
		ids <- r.Header.Get("Ce-Id")
		rw.WriteHeader(http.StatusInternalServerError)
	})
	w.finish()
	if first, retry, other := <-ids, <-ids, <-ids; first != retry || first == other {
		t.Errorf("the ids are %s, %s and %s", first, retry, other)
	}
}

func TestAnswers(t *testing.T) {
	var asked atomic.Int32
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    v1alpha1.Result
		message string
	}{
		"202 uses up no retry": {func(rw http.ResponseWriter, _ *http.Request) {
			if rw.Header().Set("Retry-After", "0"); asked.Add(1) == 1 {
				rw.WriteHeader(http.StatusAccepted)
			}
		}, v1alpha1.ResultSucceeded, ""},
		"a redirect is not followed": {http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect).ServeHTTP, v1alpha1.ResultFailed, "redirects are not followed"},
		"an endless body is cut off": {func(rw http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = rw.Write([]byte(strings.Repeat("€\xff", 999)))
			}
		}, v1alpha1.ResultSucceeded, ""},
		"a dropped connection fails": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, v1alpha1.ResultFailed, "could not be called"},
	} {
		t.Run(name, func(t *testing.T) {
			w := httpWorld(t, httpHook("h", "retries: 0"), inventory(), c.handler)
			w.finish()
			if out := w.expect(c.want, 1, c.message).Output; len(out) > plan.MaxOutputBytes || !utf8.ValidString(out) {
				t.Errorf("the output has %d bytes or is not text", len(out))
			}
		})
	}
}

func TestSweepCancelsAnAbandonedCall(t *testing.T) {
	called, cancelled := make(chan struct{}), make(chan struct{})
	w := httpWorld(t, httpHook("h", ""), inventory(), func(_ http.ResponseWriter, r *http.Request) {
		_ = driver.ReadOutput(r.Body)
		close(called)
		<-r.Context().Done()
		close(cancelled)
	})
	w.reconcile()
	<-called
	rec := w.stored()
	Abandon(rec, "released", time.Now())
	w.must(w.runner.Sweep(t.Context(), rec))
	<-cancelled
}

func TestOnlyASelectorLeadsToAReceiver(t *testing.T) {
	for why, change := range map[string]func(*corev1.Service){
		"is an ExternalName": func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeExternalName },
		"has no selector":    func(s *corev1.Service) { s.Spec.Selector = nil },
		"no ready pod":       func(s *corev1.Service) { s.Spec.Selector["app"] = "other" },
		"no TCP port 80":     func(s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolUDP },
		"no Service":         func(s *corev1.Service) { s.Namespace = "other" },
	} {
		service := inventory()
		change(service)
		w := httpWorld(t, httpHook("h", "retries: 0"), service, func(http.ResponseWriter, *http.Request) { t.Errorf("called although %s", why) })
		w.finish()
		w.expect(v1alpha1.ResultFailed, 1, why)
	}
}
