package lint

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/api/v1alpha1"
)

// checkTraffic finds a pod that is signalled while proxies still send it connections.
func (c *checker) checkTraffic(w *workload) {
	if w.finishes() || w.policyName() != "" && w.policy == nil {
		return
	}
	for _, s := range c.services {
		// The clients of a headless Service choose pods themselves, and no fixed wait suits them.
		if s.spec.ClusterIP == corev1.ClusterIPNone || !s.selects(w) {
			continue
		}
		servers := s.servers(w)
		if len(servers) == 0 || slices.ContainsFunc(servers, w.waits) {
			continue
		}
		c.add(w.in(servers[0]), RuleNoTrafficWait, Warning,
			fmt.Sprintf("it is behind Service %s and is signalled at once, while new connections still arrive. Unless it goes on serving after the signal, each rollout loses some.", s.Name),
			"Add `lifecycle: {preStop: {sleep: {seconds: 5}}}` (Kubernetes 1.30 and later). With Postlude, an awaitQuiet step waits only as long as needed.")
		return
	}
}

func (s *service) selects(w *workload) bool {
	return s.spec.Type != corev1.ServiceTypeExternalName && len(s.spec.Selector) > 0 && sameNamespace(s.Namespace, w.Namespace) &&
		labels.ValidatedSetSelector(s.spec.Selector).Matches(labels.Set(w.labels))
}

// servers lists the containers that declare a port of the Service, or all if none does.
func (s *service) servers(w *workload) []container {
	running := slices.DeleteFunc(slices.Clone(w.containers), func(ct container) bool { return ct.runsToEnd })
	declared := slices.DeleteFunc(slices.Clone(running), func(ct container) bool { return !slices.ContainsFunc(ct.Ports, s.targets) })
	if len(declared) > 0 {
		return declared
	}
	return running
}

func (s *service) targets(port corev1.ContainerPort) bool {
	return slices.ContainsFunc(s.spec.Ports, func(p corev1.ServicePort) bool {
		if p.TargetPort.StrVal != "" {
			return p.TargetPort.StrVal == port.Name
		}
		return p.TargetPort.IntVal == port.ContainerPort || p.TargetPort.IntVal == 0 && p.Port == port.ContainerPort
	})
}

// waits reports whether something that may take time comes before the container's signal.
func (w *workload) waits(ct container) bool {
	if ct.preStopHook().WorksFirst || slices.ContainsFunc(w.entryOf(ct).Steps, func(s v1alpha1.Step) bool { return s.Signal == "" }) {
		return true
	}
	// A native sidecar is signalled only once the regular containers have exited.
	return ct.isSidecar() && slices.ContainsFunc(w.containers, func(other container) bool {
		return !other.runsToEnd && !other.isSidecar() && w.waits(other)
	})
}
