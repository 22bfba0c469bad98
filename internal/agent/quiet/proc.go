//go:build linux

package quiet

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"sync"
)

// procSource stands in where there are no socket diagnostics. The tables in /proc
// do not say when a connection was last used, and miss one that is short. So each
// open connection looks in use, and new ones are counted, whatever their port.
type procSource struct {
	proc   fs.FS
	opened int64
}

func (p *procSource) close() {}

func (p *procSource) watch([]uint16) (err error) {
	p.opened, err = readCounter(p.proc, "Tcp:", "PassiveOpens")
	return err
}

func (p *procSource) list(wanted states, visit func(socket)) error {
	return readSockets(p.proc, "tcp", func(s socket) {
		if wanted.has(s.state) {
			visit(s)
		}
	})
}

func (p *procSource) closed(visit func(socket)) (more bool, err error) {
	before := p.opened
	if err := p.watch(nil); err != nil {
		return false, err
	}
	for range p.opened - before {
		visit(socket{})
	}
	return false, nil
}

type page [4096]byte

// pages are buffers for reading /proc. Garbage from each look would add to the container's memory until the next collection.
var pages = sync.Pool{New: func() any { return new(page) }}

// readLines shows a file line by line. A line is valid only during its visit.
func readLines(proc fs.FS, name string, visit func(line []byte)) error {
	file, err := proc.Open(name)
	if err != nil {
		return fmt.Errorf("reading /proc: %w", err)
	}
	defer file.Close()
	buffer := pages.Get().(*page)
	defer pages.Put(buffer)
	lines := bufio.NewScanner(file)
	lines.Buffer(buffer[:], bufio.MaxScanTokenSize)
	for lines.Scan() {
		visit(lines.Bytes())
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("reading /proc/%s: %w", name, err)
	}
	return nil
}

// unlessAbsent is for the files of IPv6, which may be off.
func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// readSockets shows the sockets of "tcp" or "udp", over IPv4 and IPv6.
func readSockets(proc fs.FS, protocol string, visit func(socket)) error {
	parse := func(line []byte) {
		if s, ok := parseRow(line); ok {
			visit(s)
		}
	}
	return errors.Join(readLines(proc, "net/"+protocol, parse), unlessAbsent(readLines(proc, "net/"+protocol+"6", parse)))
}

// parseRow returns false for the heading. It allocates nothing for any other row.
func parseRow(line []byte) (socket, bool) {
	const local, peer, status, queues, inode = 1, 2, 3, 4, 9
	var fields [inode + 1][]byte
	for i := range fields {
		fields[i], line, _ = bytes.Cut(bytes.TrimLeft(line, " "), []byte(" "))
	}
	_, unread, _ := bytes.Cut(fields[queues], []byte(":"))
	code, codeErr := strconv.ParseUint(string(fields[status]), 16, 8)
	queued, queuedErr := strconv.ParseUint(string(unread), 16, 31)
	number, numberErr := strconv.ParseUint(string(fields[inode]), 10, 64)
	s := socket{state: state(code), local: parseAddress(fields[local]), peer: parseAddress(fields[peer]), inode: uint32(number), queued: int(queued)}
	return s, codeErr == nil && queuedErr == nil && numberErr == nil && s.local.IsValid() && s.peer.IsValid()
}

// parseAddress reads "0100007F:1F90", where each four bytes of the address are a number in the machine's order.
func parseAddress(field []byte) netip.AddrPort {
	var raw [16]byte
	host, port, _ := bytes.Cut(field, []byte(":"))
	number, err := strconv.ParseUint(string(port), 16, 16)
	if err != nil || len(host) > hex.EncodedLen(len(raw)) {
		return netip.AddrPort{}
	}
	size, _ := hex.Decode(raw[:], host) // Any fault leaves a size that no address has.
	for i := 0; i < size; i += 4 {
		native.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	ip, _ := netip.AddrFromSlice(raw[:size])
	return netip.AddrPortFrom(ip.Unmap(), uint16(number))
}

// readCounter reads net/snmp, where each protocol has a line of names and then one of values.
func readCounter(proc fs.FS, protocol, name string) (int64, error) {
	column, value := -1, ""
	err := readLines(proc, "net/snmp", func(line []byte) {
		if !bytes.HasPrefix(line, []byte(protocol)) {
			return
		}
		if fields := bytes.Fields(line); column < 0 {
			column = slices.IndexFunc(fields, func(field []byte) bool { return string(field) == name })
		} else if column < len(fields) {
			value = string(fields[column])
		}
	})
	if err != nil {
		return 0, err
	}
	count, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("/proc/net/snmp does not count %s", name)
	}
	return count, nil
}

// readDatagrams returns how many datagrams have been read from any UDP socket.
func readDatagrams(proc fs.FS) (int64, error) {
	count, err := readCounter(proc, "Udp:", "InDatagrams")
	err6 := readLines(proc, "net/snmp6", func(line []byte) {
		if value, found := bytes.CutPrefix(line, []byte("Udp6InDatagrams")); found {
			count6, _ := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
			count += count6
		}
	})
	return count, errors.Join(err, unlessAbsent(err6))
}

// portRange includes both ends.
type portRange struct{ first, last uint16 }

func (r portRange) has(port uint16) bool { return r.first <= port && port <= r.last }

// readEphemeralPorts returns the ports that the kernel gives to sockets that ask for none.
func readEphemeralPorts(proc fs.FS) portRange {
	var r portRange
	text, _ := fs.ReadFile(proc, "sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &r.first, &r.last); err != nil {
		return portRange{32768, 60999} // Linux's default.
	}
	return r
}
