//go:build linux

package quiet

import (
	"net/netip"
	"slices"

	"postlude.dev/postlude/internal/wire/plan"
)

// addresses is a set of local addresses. An entry with no IP stands for its port on all of them.
type addresses map[netip.AddrPort]bool

func onAnyAddress(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.Addr{}, port) }

func (a addresses) has(local netip.AddrPort) bool { return a[local] || a[onAnyAddress(local.Port())] }

func (a addresses) add(local netip.AddrPort) {
	if local.Addr().IsUnspecified() {
		local = onAnyAddress(local.Port())
	}
	a[local] = true
}

func (a addresses) numbers() []uint16 {
	var ports []uint16
	for local := range a {
		ports = append(ports, local.Port())
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// servedPorts is where the clients that count arrive.
type servedPorts struct {
	tcp, udp addresses
	// readers are the processes that may read from the UDP ports. It is empty if that is not known.
	readers []int
}

// servers are the sockets that clients could reach: TCP listeners, and UDP sockets with no fixed peer.
type servers struct{ tcp, udp []server }

type server struct {
	local netip.AddrPort
	inode uint32
}

// findPorts looks once, when the wait begins.
func findPorts(tcp tcpSource, container Container, spec plan.AwaitQuiet) (servedPorts, error) {
	var found servers
	collect := func(into *[]server) func(socket) {
		return func(s socket) {
			if s.peer.Port() == 0 && (spec.Port == 0 || int32(s.local.Port()) == spec.Port) {
				*into = append(*into, server{s.local, s.inode})
			}
		}
	}
	if err := tcp.list(listening, collect(&found.tcp)); err != nil {
		return servedPorts{}, err
	}
	if spec.SeesRequests() {
		if err := unlessAbsent(readSockets(container.Proc, "udp", collect(&found.udp))); err != nil {
			return servedPorts{}, err
		}
		found.udp = withoutClients(found.udp, spec, readEphemeralPorts(container.Proc))
	}
	var held holdings
	if spec.HostNetwork || len(found.udp) > 0 {
		held = readHoldings(container.PIDs(), found)
	}
	return choosePorts(found, held, spec), nil
}

// withoutClients drops the UDP sockets that the pod only sends from, which have ports that nobody chose.
func withoutClients(udp []server, spec plan.AwaitQuiet, ephemeral portRange) []server {
	return slices.DeleteFunc(udp, func(s server) bool {
		return spec.Port == 0 && ephemeral.has(s.local.Port()) && !slices.Contains(spec.UDPPorts, int32(s.local.Port()))
	})
}

// choosePorts picks the pod's own among the servers. On the node's network those are the ones that the
// container holds. A port that is named or declared, of which it holds nothing, is another container's.
func choosePorts(found servers, held holdings, spec plan.AwaitQuiet) servedPorts {
	namedTCP, namedUDP := spec.TCPPorts, spec.UDPPorts
	if spec.Port != 0 {
		namedTCP, namedUDP = []int32{spec.Port}, []int32{spec.Port}
	}
	heldPorts := map[uint16]bool{}
	for _, s := range slices.Concat(found.tcp, found.udp) {
		if held.has(s.inode) {
			heldPorts[s.local.Port()] = true
		}
	}
	isOwn := func(s server, named []int32) bool {
		port := s.local.Port()
		return !spec.HostNetwork || held.has(s.inode) || (slices.Contains(named, int32(port)) && !heldPorts[port])
	}

	ports := servedPorts{tcp: addresses{}, udp: addresses{}}
	for _, s := range found.tcp {
		if isOwn(s, namedTCP) {
			ports.tcp.add(s.local)
		}
	}
	// Connections outlive a listener that an earlier step has closed.
	listened := ports.tcp.numbers()
	for _, port := range namedTCP {
		if !slices.Contains(listened, uint16(port)) && (!spec.HostNetwork || !heldPorts[uint16(port)]) {
			ports.tcp.add(onAnyAddress(uint16(port)))
		}
	}
	var inodes []uint32
	for _, s := range found.udp {
		if isOwn(s, namedUDP) {
			ports.udp.add(s.local)
			inodes = append(inodes, s.inode)
		}
	}
	ports.readers = held.readersOf(inodes)
	return ports
}
