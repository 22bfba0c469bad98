package httpcall

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube/endpoint"
)

// lookupTTL spares the API server during a mass deletion. It is shorter than
// the first backoff, so that a retry never reuses the lookup that failed.
const lookupTTL = time.Second

// receivers holds the Services that are being called.
type receivers struct {
	live  client.Reader
	clock clock.PassiveClock

	mu     sync.Mutex
	byName map[types.NamespacedName]*receiver
}

type receiver struct {
	live  client.Reader
	clock clock.PassiveClock
	name  types.NamespacedName
	// users is guarded by the lock of receivers.
	users int
	turns chan struct{}

	mu      sync.Mutex
	expires time.Time
	service *corev1.Service
	pods    []corev1.Pod
	err     error
}

func newReceivers(live client.Reader, clk clock.PassiveClock) *receivers {
	return &receivers{live: live, clock: clk, byName: map[types.NamespacedName]*receiver{}}
}

// enter waits for a turn at the Service, which lasts until leave is called.
func (rs *receivers) enter(ctx context.Context, name types.NamespacedName) (r *receiver, leave func(), err error) {
	rs.mu.Lock()
	if r = rs.byName[name]; r == nil {
		r = &receiver{live: rs.live, clock: rs.clock, name: name, turns: make(chan struct{}, callsPerService)}
		rs.byName[name] = r
	}
	r.users++
	rs.mu.Unlock()
	select {
	case r.turns <- struct{}{}:
		return r, func() { <-r.turns; rs.forgetSoon(r) }, nil
	case <-ctx.Done():
		rs.forgetSoon(r)
		return nil, nil, ctx.Err()
	}
}

func (rs *receivers) forgetSoon(r *receiver) {
	time.AfterFunc(lookupTTL, func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		if r.users--; r.users == 0 {
			delete(rs.byName, r.name)
		}
	})
}

// pick returns the address of one of the Service's pods, the same for the same affinity.
func (r *receiver) pick(ctx context.Context, port intstr.IntOrString, affinity string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clock.Now().After(r.expires) {
		r.service, r.pods, r.err = r.lookUp(ctx)
		if ctx.Err() == nil { // One caller's deadline says nothing to the others.
			r.expires = r.clock.Now().Add(lookupTTL)
		}
	}
	if r.err != nil {
		return "", r.err
	}
	found, err := addresses(r.service, r.pods, port)
	if err != nil {
		return "", err
	}
	return found[int(crc32.ChecksumIEEE([]byte(affinity))>>1)%len(found)].String(), nil
}

// lookUp uses the selector and never the endpoints, which anyone who may
// write them can point at an address that only the controller reaches.
func (r *receiver) lookUp(ctx context.Context) (*corev1.Service, []corev1.Pod, error) {
	var service corev1.Service
	switch err := r.live.Get(ctx, r.name, &service); {
	case apierrors.IsNotFound(err):
		return nil, nil, fmt.Errorf("there is no Service %s in namespace %s", r.name.Name, r.name.Namespace)
	case err != nil:
		return nil, nil, fmt.Errorf("reading Service %s: %w", r.name.Name, err)
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return nil, nil, fmt.Errorf("a hook calls only pods, and Service %s is an ExternalName", r.name.Name)
	case len(service.Spec.Selector) == 0:
		return nil, nil, fmt.Errorf("a hook calls only pods that a Service selects, and Service %s has no selector", r.name.Name)
	}
	var pods corev1.PodList
	if err := r.live.List(ctx, &pods, client.InNamespace(r.name.Namespace), client.MatchingLabels(service.Spec.Selector)); err != nil {
		return nil, nil, fmt.Errorf("listing the pods of Service %s: %w", r.name.Name, err)
	}
	return &service, pods.Items, nil
}

// addresses returns where the port is served: by the ready pods or, as in
// kube-proxy, by those that are terminating if there are no others.
func addresses(service *corev1.Service, pods []corev1.Pod, port intstr.IntOrString) ([]netip.AddrPort, error) {
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		named := port == intstr.FromString(p.Name) || port == intstr.FromInt32(p.Port)
		return named && (p.Protocol == corev1.ProtocolTCP || p.Protocol == "")
	})
	if i < 0 {
		return nil, fmt.Errorf("there is no TCP port %s in Service %s", port.String(), service.Name)
	}
	var ready, terminating []netip.AddrPort
	for j := range pods {
		pod := &pods[j]
		ip, err := netip.ParseAddr(pod.Status.PodIP)
		number, found := endpoint.Port(pod, service.Spec.Ports[i])
		// A pod's status can be written, so it must not lead to ourselves or to a metadata service.
		if err != nil || !ip.Unmap().IsGlobalUnicast() || !found || !endpoint.Serving(pod) {
			continue
		}
		if address := netip.AddrPortFrom(ip, uint16(number)); pod.DeletionTimestamp == nil {
			ready = append(ready, address)
		} else {
			terminating = append(terminating, address)
		}
	}
	if len(ready) == 0 {
		ready = terminating
	}
	if len(ready) == 0 {
		return nil, fmt.Errorf("no ready pod serves port %s of Service %s", port.String(), service.Name)
	}
	return ready, nil
}
