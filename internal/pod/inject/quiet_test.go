package inject

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/wire/plan"
)

func TestAwaitQuietWithNoPortIsToldThePodsPortsAndProbes(t *testing.T) {
	layout := Arrange(parse[corev1.PodSpec]([]byte(`
hostNetwork: true
containers:
- {name: app, ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP}], readinessProbe: {tcpSocket: {port: 80}}}
- {name: cache, ports: [{containerPort: 6379, protocol: TCP}], readinessProbe: {periodSeconds: 2, exec: {command: [ping]}}}
`)), *parse[v1alpha1.TerminationPolicySpec]([]byte("containers: [{name: app, steps: [{name: quiet, awaitQuiet: {connections: Closed}}]}]")))
	want := &plan.AwaitQuiet{
		Period: time.Second, Max: 10 * time.Second, Connections: plan.ConnectionsClosed, HostNetwork: true, TCPPorts: []int32{80, 6379}, UDPPorts: []int32{53},
		Probes: []plan.Probe{{Port: 80, Period: 10 * time.Second, ConnectOnly: true}, {Period: 2 * time.Second}},
	}
	if diff := cmp.Diff(want, layout.Plans[0].Steps[0].AwaitQuiet); diff != "" || len(layout.Warnings) > 0 {
		t.Errorf("warned %q; the step (-want +got):\n%s", layout.Warnings, diff)
	}
}
