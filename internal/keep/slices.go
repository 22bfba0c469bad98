package keep

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/endpoint"
)

const (
	// managedBy keeps Kubernetes' own controller away from a stand-in.
	managedBy = "postlude.dev"
	// labelProxyName hands a Service to a proxy other than kube-proxy.
	labelProxyName = "service.kubernetes.io/service-proxy-name"
	// maxEndpoints is the API's limit for one slice.
	maxEndpoints = 1000
)

// buildSlices returns the Service's stand-ins by name: one for each address
// family and set of port numbers, as Kubernetes would make them.
func buildSlices(service *corev1.Service, pods []corev1.Pod) map[string]*discoveryv1.EndpointSlice {
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	built, counts := map[string]*discoveryv1.EndpointSlice{}, map[string]int{}
	for i := range pods {
		pod := &pods[i]
		ports, portsKey := portsOf(service, pod)
		for _, ip := range pod.Status.PodIPs {
			family := corev1.IPv4Protocol
			if strings.Contains(ip.IP, ":") {
				family = corev1.IPv6Protocol
			}
			if kube.Finished(pod) || !slices.Contains(service.Spec.IPFamilies, family) {
				continue
			}
			group := fmt.Sprintf("%s/%s/%s", service.UID, family, portsKey)
			sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", group, counts[group]/maxEndpoints))
			name := fmt.Sprintf("%s-stand-in-%x", service.Name, sum[:4])
			if built[name] == nil {
				built[name] = &discoveryv1.EndpointSlice{
					ObjectMeta:  metav1.ObjectMeta{Namespace: service.Namespace, Name: name, Labels: labelsOf(service)},
					AddressType: discoveryv1.AddressType(family),
					Ports:       ports,
				}
			}
			built[name].Endpoints = append(built[name].Endpoints, endpointOf(service, pod, ip.IP))
			counts[group]++
		}
	}
	return built
}

func headless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// labelsOf leaves out the Service's own labels, by which a GitOps tool would adopt and prune the slice.
func labelsOf(service *corev1.Service) map[string]string {
	labels := map[string]string{
		v1alpha1.LabelStandIn:        "true",
		discoveryv1.LabelServiceName: service.Name,
		discoveryv1.LabelManagedBy:   managedBy,
	}
	if headless(service) {
		labels[corev1.IsHeadlessService] = ""
	}
	if proxy, set := service.Labels[labelProxyName]; set {
		labels[labelProxyName] = proxy
	}
	return labels
}

func portsOf(service *corev1.Service, pod *corev1.Pod) (ports []discoveryv1.EndpointPort, key string) {
	for _, port := range service.Spec.Ports {
		if number, found := endpoint.Port(pod, port); found {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
			key += fmt.Sprintf("%s/%s/%d,", port.Name, port.Protocol, number)
		}
	}
	return ports, key
}

func endpointOf(service *corev1.Service, pod *corev1.Pod, ip string) discoveryv1.Endpoint {
	serving, terminating := endpoint.Serving(pod), pod.DeletionTimestamp != nil
	// kube-proxy falls back on a terminating pod by itself. DNS answers only with ready ones.
	ready := service.Spec.PublishNotReadyAddresses || (serving && (!terminating || headless(service)))
	e := discoveryv1.Endpoint{
		Addresses:  []string{ip},
		Conditions: discoveryv1.EndpointConditions{Ready: &ready, Serving: &serving, Terminating: &terminating},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
	}
	if pod.Spec.NodeName != "" {
		e.NodeName = &pod.Spec.NodeName
	}
	if pod.Spec.Hostname != "" && pod.Spec.Subdomain == service.Name {
		e.Hostname = &pod.Spec.Hostname
	}
	return e
}
