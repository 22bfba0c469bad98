//go:build linux

package quiet

import (
	"io/fs"
	"time"
)

const dnsPort = 53

// udpWatcher counts the datagrams that may have come from clients. Linux counts
// them only for the whole network namespace. So it leaves out those that are
// certainly something else: all that were read while no process that holds a
// served port ran, and one answer for each DNS lookup.
type udpWatcher struct {
	proc  fs.FS
	ports servedPorts
	// lookups is nil where the kernel does not announce them.
	lookups *subscription

	looked bool
	read   int64
	cpu    time.Duration
}

// datagrams is what one look has found.
type datagrams struct {
	// count is how many may have come from clients since the last look.
	count int
	// unread is how many bytes wait in the served sockets, and bound whether there is any such socket.
	unread int
	bound  bool
}

func watchUDP(proc fs.FS, ports servedPorts) *udpWatcher {
	w := &udpWatcher{proc: proc, ports: ports}
	if len(ports.udp) > 0 {
		w.lookups, _ = subscribe(groupsUDP, atPeerPort, []uint16{dnsPort}) // Without it the answers count, which is safe.
	}
	return w
}

func (w *udpWatcher) close() { w.lookups.close() }

func (w *udpWatcher) look() (datagrams, error) {
	var found datagrams
	if len(w.ports.udp) == 0 {
		return found, nil
	}
	// The clock is read on both sides of the counter, so that no read falls between the two.
	cpuBefore, _ := cpuTime(w.ports.readers)
	read, err := readDatagrams(w.proc)
	if err != nil {
		return found, err
	}
	cpuAfter, known := cpuTime(w.ports.readers)
	answers := 0
	if w.lookups != nil {
		if _, err := w.lookups.read(func(socket) { answers++ }); err != nil {
			return found, err
		}
	}
	if w.looked && (!known || cpuAfter != w.cpu) {
		found.count = max(int(read-w.read)-answers, 0)
	}
	w.looked, w.read, w.cpu = true, read, cpuBefore

	err = readSockets(w.proc, "udp", func(s socket) {
		if w.ports.udp.has(s.local) {
			found.bound = true
			found.unread += s.queued
		}
	})
	return found, err
}
