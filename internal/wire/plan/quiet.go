package plan

import "time"

// AwaitQuiet waits until clients have stopped using a port, or all that the pod serves.
type AwaitQuiet struct {
	// Port is 0 if PortName matched no port of the pod. With neither, every port that the pod serves is meant.
	Port     int32         `json:"port"`
	PortName string        `json:"portName,omitempty"`
	Period   time.Duration `json:"period"`
	Min      time.Duration `json:"min,omitempty"`
	Max      time.Duration `json:"max"`
	// Connections is [ConnectionsIgnore] in effect if it is empty.
	Connections Connections `json:"connections,omitempty"`
	// Probes are the pod's probes that go on during termination.
	Probes []Probe `json:"probes,omitempty"`
	// TCPPorts and UDPPorts are those that the pod declares. They are set only where every port is meant.
	TCPPorts []int32 `json:"tcpPorts,omitempty"`
	UDPPorts []int32 `json:"udpPorts,omitempty"`
	// HostNetwork is set where the node's sockets are in view.
	HostNetwork bool `json:"hostNetwork,omitempty"`
}

// Connections says what an [AwaitQuiet] makes of connections that are open.
type Connections string

// The choices.
const (
	ConnectionsIdle   Connections = "Idle"
	ConnectionsClosed Connections = "Closed"
	ConnectionsIgnore Connections = "Ignore"
)

// SeesRequests reports whether requests on open connections, and datagrams, count as clients.
func (q AwaitQuiet) SeesRequests() bool {
	return q.Connections == ConnectionsIdle || q.Connections == ConnectionsClosed
}

// Probe is a declared source of connections that are not clients.
type Probe struct {
	// Port is 0 for an exec probe, which may connect to any port from inside the pod.
	Port   int32         `json:"port"`
	Period time.Duration `json:"period"`
	// ConnectOnly is set for a tcpSocket probe, which sends nothing.
	ConnectOnly bool `json:"connectOnly,omitempty"`
}

// NotQuietWithinMax is in the message of an [AwaitQuiet] that has reached Max. A record tells that from a timeout in no other way.
const NotQuietWithinMax = "not quiet within its max"
