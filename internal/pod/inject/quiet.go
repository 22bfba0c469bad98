package inject

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/wire/plan"
)

const defaultProbePeriod = 10 * time.Second

func (a *arranger) awaitQuiet(container *corev1.Container, step v1alpha1.Step) *plan.AwaitQuiet {
	written := step.AwaitQuiet
	await := &plan.AwaitQuiet{
		Period:      written.Period.Or(v1alpha1.DefaultQuietPeriod),
		Min:         written.Min.Or(0),
		Max:         written.Max.Or(v1alpha1.DefaultQuietMax),
		Connections: cmp.Or(plan.Connections(written.Connections), plan.ConnectionsIdle),
		Probes:      a.probes(),
		HostNetwork: a.spec.HostNetwork,
	}
	if written.Port == (intstr.IntOrString{}) {
		await.TCPPorts, await.UDPPorts = a.declaredPorts(corev1.ProtocolTCP), a.declaredPorts(corev1.ProtocolUDP)
	} else {
		await.Port, await.PortName = a.stepPort(container, step.Name, written.Port)
	}
	return await
}

func (a *arranger) declaredPorts(protocol corev1.Protocol) []int32 {
	var ports []int32
	for _, container := range a.own {
		for _, port := range container.Ports {
			if cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
				ports = append(ports, port.ContainerPort)
			}
		}
	}
	return ports
}

// probes lists the readiness probes. The kubelet stops the other kinds when a pod terminates.
func (a *arranger) probes() []plan.Probe {
	var probes []plan.Probe
	for _, container := range a.own {
		probe := container.ReadinessProbe
		if probe == nil {
			continue
		}
		planned := plan.Probe{Period: cmp.Or(kube.Seconds(int64(probe.PeriodSeconds)), defaultProbePeriod)}
		switch {
		case probe.HTTPGet != nil:
			planned.Port, _ = a.port(container, probe.HTTPGet.Port)
		case probe.TCPSocket != nil:
			planned.Port, _ = a.port(container, probe.TCPSocket.Port)
			planned.ConnectOnly = true
		case probe.GRPC != nil:
			planned.Port = probe.GRPC.Port
		}
		if planned.Port != 0 || probe.Exec != nil {
			probes = append(probes, planned)
		}
	}
	return probes
}
