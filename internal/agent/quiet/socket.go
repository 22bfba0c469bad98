//go:build linux

package quiet

import (
	"net/netip"
	"time"
)

// state is a socket's TCP state, as the kernel numbers them.
type state uint8

const (
	stateEstablished state = 1
	stateFinWait1    state = 4
	stateFinWait2    state = 5
	stateCloseWait   state = 8
	stateLastAck     state = 9
	stateListen      state = 10
	stateClosing     state = 11
)

// states is a set of them.
type states uint32

const (
	listening states = 1 << stateListen
	// open are the states of a connection that the application has not closed.
	open    states = 1<<stateEstablished | 1<<stateCloseWait
	closing states = 1<<stateFinWait1 | 1<<stateFinWait2 | 1<<stateLastAck | 1<<stateClosing
)

func (set states) has(s state) bool { return set&(1<<s) != 0 }

// socket is what the kernel shows of one. IPv4 addresses are plain also on a dual-stack socket.
type socket struct {
	// id tells connections apart. It is 0 from a source that cannot.
	id    uint32
	state state
	// local and peer are zero for a connection that was only counted.
	local, peer netip.AddrPort
	inode       uint32
	// queued is the connections that wait to be accepted, or a UDP socket's unread bytes.
	queued int
	// silent is how long ago data last came in, or else the connection was opened.
	silent time.Duration
	// hasData is set once the peer is known to have sent any.
	hasData bool
}

// isInternal reports whether the peer is in the same network namespace.
func (s socket) isInternal() bool {
	return s.peer.Addr().IsLoopback() || s.peer.Addr() == s.local.Addr()
}

// isRedirected reports whether a service mesh has turned an outgoing connection to its proxy's port.
func (s socket) isRedirected() bool {
	return s.local.Addr().IsLoopback() && !s.peer.Addr().IsLoopback()
}

// tcpSource shows the TCP sockets of the network namespace one at a time, since a node may have very many.
type tcpSource interface {
	// watch starts to note connections that close. From then on, the source may leave out other ports.
	watch(ports []uint16) error
	list(wanted states, visit func(socket)) error
	// closed shows the connections that have closed since the last call, and reports whether there were more.
	closed(visit func(socket)) (more bool, err error)
	close()
}
