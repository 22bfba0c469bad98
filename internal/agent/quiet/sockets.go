//go:build linux

package quiet

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// The TCP states that matter here, as the kernel numbers them.
const (
	stateSynReceived = "03"
	stateListen      = "0A"
)

// connection identifies one by the kernel's text for its two ends.
type connection struct{ local, remote string }

// sockets is the TCP table of the pod's network namespace.
type sockets struct {
	// queued has an entry for each listening port: the connections waiting to be accepted.
	queued map[int32]int
	// ports gives the local port of every other socket.
	ports map[connection]int32
}

func readSockets(proc fs.FS) (sockets, error) {
	s := sockets{queued: map[int32]int{}, ports: map[connection]int32{}}
	for _, name := range []string{"net/tcp", "net/tcp6"} {
		table, err := fs.ReadFile(proc, name)
		if err != nil && (name == "net/tcp" || !errors.Is(err, fs.ErrNotExist)) { // IPv6 may be off.
			return sockets{}, fmt.Errorf("reading the TCP table: %w", err)
		}
		s.add(string(table))
	}
	return s, nil
}

func (s sockets) add(table string) {
	const local, remote, state, queues = 1, 2, 3, 4
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= queues {
			continue
		}
		port, ok := hexAfterColon(fields[local], 16)
		switch {
		case !ok, fields[state] == stateSynReceived: // The heading, or not yet counted as opened.
		case fields[state] == stateListen:
			waiting, _ := hexAfterColon(fields[queues], 31)
			s.queued[port] += int(waiting)
		default:
			s.ports[connection{fields[local], fields[remote]}] = port
		}
	}
}

func hexAfterColon(field string, bits int) (value int32, ok bool) {
	_, hex, _ := strings.Cut(field, ":")
	n, err := strconv.ParseUint(hex, 16, bits)
	return int32(n), err == nil
}

// acceptedSince returns the listening port of each connection that earlier did not have.
func (s sockets) acceptedSince(earlier sockets) []int32 {
	var ports []int32
	for c, port := range s.ports {
		_, old := earlier.ports[c]
		if _, listening := s.queued[port]; listening && !old {
			ports = append(ports, port)
		}
	}
	return ports
}

// readOpened returns how many connections were ever opened to any port, over IPv4 and IPv6.
func readOpened(proc fs.FS) (int64, error) {
	data, err := fs.ReadFile(proc, "net/snmp")
	if err != nil {
		return 0, fmt.Errorf("reading the TCP counters: %w", err)
	}
	return parseOpened(string(data))
}

func parseOpened(snmp string) (int64, error) {
	column := -1
	for line := range strings.Lines(snmp) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0 || fields[0] != "Tcp:":
		case column < 0:
			column = slices.Index(fields, "PassiveOpens")
		case column < len(fields):
			return strconv.ParseInt(fields[column], 10, 64)
		}
	}
	return 0, errors.New("/proc/net/snmp does not count PassiveOpens")
}
