//go:build linux

package quiet

import (
	"slices"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

// minSilence is the least time for which an open connection must carry no request to be idle.
// A pause on one connection is far longer than one between all clients, and the connection
// shows that its client still means to use this pod.
const minSilence = 3 * time.Second

// proxySync is how long kube-proxy may hold a change back, by default. Until then clients
// may still be sent here, and a pause of a shorter period between them is mere chance.
const proxySync = time.Second

// Verdict is how a wait ended.
type Verdict int

// The verdicts.
const (
	undecided Verdict = iota
	// Quiet means that the clients have left.
	Quiet
	// OnlyOld means that time ran out with no client but those on old connections.
	OnlyOld
	// Busy means that time ran out with others.
	Busy
	// NothingServed means that there was nothing to wait for.
	NothingServed
)

// Traffic is what was seen during a wait. Times count from its start.
type Traffic struct {
	Verdict Verdict
	Waited  time.Duration
	// TCPPorts and UDPPorts are those that were watched.
	TCPPorts, UDPPorts []uint16
	// Coarse is set where the kernel showed neither the ports of new connections nor the use of open ones.
	Coarse bool

	// Clients counts new connections, and MoreClients is set if they came too fast to count.
	Clients     int
	MoreClients bool
	LastClient  time.Duration
	// LastRequest is when data last came in on a connection that was open already, or 0.
	LastRequest time.Duration
	// Datagrams counts those that may have come from clients.
	Datagrams    int
	LastDatagram time.Duration

	Remaining
}

// Remaining is what there was at the last look.
type Remaining struct {
	// Open counts connections, and InUse those of them that are not idle.
	Open, InUse int
	// Queued counts the connections that wait to be accepted.
	Queued int
	// Unread is set if datagrams wait to be read.
	Unread bool

	listening bool
}

// tally sorts what the kernel shows into clients' traffic and the rest. Waited is the time of the current look.
type tally struct {
	Traffic
	spec   plan.AwaitQuiet
	ports  servedPorts
	probes probes
	// listed has the sorted ids of the connections at this look and the two before, which is
	// all that is kept of each. It takes two because a list can skip one while others come and go.
	listed [3][]uint32
	looked bool
	// served is set once there has been anything to wait for.
	served bool
}

func newTally(spec plan.AwaitQuiet, ports servedPorts) *tally {
	t := &tally{spec: spec, ports: ports, Traffic: Traffic{TCPPorts: ports.tcp.numbers(), UDPPorts: ports.udp.numbers()}}
	for _, p := range spec.Probes {
		t.probes = append(t.probes, probe{Probe: p})
	}
	return t
}

func (t *tally) lookAtTCP(tcp tcpSource) error {
	t.Remaining = Remaining{}
	t.listed = [3][]uint32{slices.Grow(t.listed[2][:0], len(t.listed[0])), t.listed[0], t.listed[1]}
	if err := tcp.list(listening|open|closing, t.addListed); err != nil {
		return err
	}
	slices.Sort(t.listed[0])
	t.looked = true
	more, err := tcp.closed(t.addClosed)
	if more {
		t.MoreClients, t.LastClient = true, t.Waited
	}
	return err
}

// isClient reports whether a connection is to one of the ports, and not the pod's own way out.
func (t *tally) isClient(s socket) bool {
	ownWayOut := s.isRedirected() && t.spec.Port == 0 && !t.spec.HostNetwork
	return t.ports.tcp.has(s.local) && s.peer.Port() != 0 && !ownWayOut
}

func (t *tally) addListed(s socket) {
	if s.state == stateListen && t.ports.tcp.has(s.local) {
		t.listening = true
		t.Queued += s.queued
	}
	if !t.isClient(s) {
		return
	}
	if open.has(s.state) {
		t.Open++
	}
	if s.state == stateEstablished && s.silent < max(t.spec.Period, minSilence) {
		t.InUse++
	}
	if s.id == 0 {
		return
	}
	t.listed[0] = append(t.listed[0], s.id)
	if t.looked {
		t.addActivity(s, t.listed[1:])
	}
}

func (t *tally) addClosed(s socket) {
	if !s.local.IsValid() || t.isClient(s) {
		t.addActivity(s, t.listed[:])
	}
}

// addActivity takes a connection for new if it is in none of the lists.
func (t *tally) addActivity(s socket, lists [][]uint32) {
	at := t.Waited - s.silent
	isOld := slices.ContainsFunc(lists, func(ids []uint32) bool {
		_, found := slices.BinarySearch(ids, s.id)
		return found
	})
	switch {
	case at < 0:
	case !isOld:
		explained, corrected := t.probes.explain(t.Waited, s)
		if !explained || corrected {
			t.Clients++
		}
		if !explained {
			t.LastClient = max(t.LastClient, at)
		}
	case t.spec.SeesRequests() && s.hasData && !t.probes.made(s):
		t.LastRequest = max(t.LastRequest, at)
	}
}

func (t *tally) addDatagrams(found datagrams) {
	t.listening, t.Unread = t.listening || found.bound, found.unread > 0
	if found.count > 0 {
		t.Datagrams += found.count
		t.LastDatagram = t.Waited
	}
}

// heldOpen reports whether connections that are open keep the wait going.
func (t *tally) heldOpen() bool {
	return (t.spec.Connections == plan.ConnectionsIdle && t.InUse > 0) || (t.spec.Connections == plan.ConnectionsClosed && t.Open > 0)
}

// judge gives the verdict after a look. There always is one if that was the last.
func (t *tally) judge(last bool) Verdict {
	t.served = t.served || t.listening || t.heldOpen()
	noneNew := t.Queued == 0 && !t.Unread && t.Waited-max(t.LastClient, t.LastDatagram) >= t.spec.Period
	calm := noneNew && t.Waited-t.LastRequest >= t.spec.Period && (t.Waited >= proxySync || last)
	switch {
	case t.Waited < t.spec.Min:
	case !t.served:
		return NothingServed
	case !t.heldOpen() && (calm || !t.listening):
		return Quiet
	case last && noneNew && (t.spec.Connections == plan.ConnectionsIdle || t.Open == 0):
		return OnlyOld
	}
	if last {
		return Busy
	}
	return undecided
}

// nextChance is when the wait ends if nothing more happens, as far as the clock decides that.
func (t *tally) nextChance() time.Duration {
	if quiet := max(t.spec.Min, proxySync, max(t.LastClient, t.LastRequest, t.LastDatagram)+t.spec.Period); quiet > t.Waited {
		return min(quiet, t.spec.Max)
	}
	return t.spec.Max
}
