package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/kubeclient"
)

// watchTimeout is how long a watch may take to show what exists.
const watchTimeout = 30 * time.Second

// WatchExit returns a channel that gets the pod's last state once it has
// finished or is gone. It returns only when the watch is in place.
func (c *Cluster) WatchExit(ctx context.Context, pod *corev1.Pod) (<-chan *corev1.Pod, error) {
	// A watch sends no event for a pod that was deleted while the user was asked to confirm.
	current, err := kubeclient.Find[corev1.Pod](ctx, c, pod.Namespace, pod.Name)
	if err == nil && (current == nil || current.UID != pod.UID || kube.Ending(current)) {
		return nil, fmt.Errorf("pod %s has ended in the meantime, or begun to; run the command again", pod.Name)
	}
	filter := client.ListOptions{Namespace: pod.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", pod.Name)}
	// The informer retries a forbidden watch for ever without an error, so try one first.
	trial, err := c.Watch(ctx, &corev1.PodList{}, new(filter))
	if err != nil {
		return nil, fmt.Errorf("watching pod %s: %w", pod.Name, err)
	}
	trial.Stop()
	events := c.listAndWatch(ctx, &corev1.Pod{}, &corev1.PodList{}, filter)
	select {
	case _, open := <-events:
		if !open {
			return nil, context.Cause(ctx)
		}
	case <-c.Clock.After(watchTimeout):
		return nil, fmt.Errorf("the watch did not show pod %s within %s; run the command again", pod.Name, watchTimeout)
	}
	last := make(chan *corev1.Pod, 1)
	go func() {
		latest := pod
		for event := range events {
			current, ok := event.Object.(*corev1.Pod)
			if ok && current.UID == pod.UID {
				latest = current
			}
			if ok && (current.UID != pod.UID || event.Type == watch.Deleted || kube.Finished(current)) {
				last <- latest
				return
			}
		}
	}()
	return last, nil
}

// Forward forwards a free loopback port to a port of the pod until ctx ends, and returns its address.
func (c *Cluster) Forward(ctx context.Context, pod *corev1.Pod, port int32) (string, error) {
	dialer, err := c.dialer(pod)
	if err != nil {
		return "", err
	}
	ready, failed := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer, []string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", port)}, ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case err := <-failed:
		return "", fmt.Errorf("forwarding port %d of pod %s: %w", port, pod.Name, err)
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", ports[0].Local), nil
}

// dialer tries WebSockets and then SPDY, as kubectl port-forward does.
func (c *Cluster) dialer(pod *corev1.Pod) (httpstream.Dialer, error) {
	core, err := corev1client.NewForConfig(c.Config)
	if err != nil {
		return nil, err
	}
	address := core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, c.Config)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	return portforward.NewFallbackDialerForStreaming(tunnel, plain, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}), nil
}
