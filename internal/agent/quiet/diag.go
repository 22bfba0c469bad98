//go:build linux

package quiet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/inet_diag.h and linux/sock_diag.h. See also sock_diag(7).
const (
	// The size of struct inet_diag_req_v2.
	requestSize = 56
	// Offsets in struct inet_diag_msg, and its size.
	atFamily, atState, atLocalPort, atPeerPort, atLocal, atPeer, atCookie, atQueued, atInode, messageSize = 0, 1, 4, 6, 8, 24, 44, 56, 68, 72

	attrBytecode, attrInfo = 1, 2
	opJump, opLocalPortIs  = 1, 11

	// The multicast groups that announce closed sockets, IPv4 and IPv6 together.
	groupsTCP, groupsUDP = 0b0101, 0b1010
)

const (
	// bufferSize holds any one datagram: the kernel sends up to 8 KiB, or as much as the reader takes.
	bufferSize = 16 << 10
	// maxFilterPorts keeps a filter within the kernel's limits. With more ports, nothing is filtered.
	maxFilterPorts = 256
	// maxAnnouncements ends a read that would never catch up.
	maxAnnouncements = 4096
)

var native = binary.NativeEndian

// diagSource asks the kernel's socket diagnostics, as ss does.
type diagSource struct {
	fd       int
	buffer   []byte
	bytecode []byte
	closings *subscription
}

func openNetlink(flags int) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|flags, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, fmt.Errorf("opening sock_diag: %w", err)
	}
	return fd, nil
}

func openDiag() (*diagSource, error) {
	fd, err := openNetlink(0)
	if err != nil {
		return nil, err
	}
	return &diagSource{fd: fd, buffer: make([]byte, bufferSize)}, nil
}

func (d *diagSource) close() {
	unix.Close(d.fd)
	d.closings.close()
}

func (d *diagSource) watch(ports []uint16) (err error) {
	d.bytecode = localPortBytecode(ports)
	d.closings, err = subscribe(groupsTCP, atLocalPort, ports)
	return err
}

func (d *diagSource) closed(visit func(socket)) (bool, error) { return d.closings.read(visit) }

func (d *diagSource) list(wanted states, visit func(socket)) error {
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		_, err := unix.Write(d.fd, dumpRequest(family, wanted, d.bytecode))
		for done := false; err == nil && !done; {
			var n int
			if n, err = unix.Read(d.fd, d.buffer); err == nil {
				done, err = parseMessages(d.buffer[:n], visit)
			}
		}
		if err != nil {
			return fmt.Errorf("listing TCP sockets: %w", err)
		}
	}
	return nil
}

func dumpRequest(family byte, wanted states, bytecode []byte) []byte {
	request := make([]byte, unix.SizeofNlMsghdr+requestSize, unix.SizeofNlMsghdr+requestSize+unix.SizeofNlAttr+len(bytecode))
	body := request[unix.SizeofNlMsghdr:]
	body[0], body[1], body[2] = family, unix.IPPROTO_TCP, 1<<(attrInfo-1)
	native.PutUint32(body[4:], uint32(wanted))
	if len(bytecode) > 0 {
		request = native.AppendUint16(request, uint16(unix.SizeofNlAttr+len(bytecode)))
		request = append(native.AppendUint16(request, attrBytecode), bytecode...)
	}
	native.PutUint32(request, uint32(len(request)))
	native.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	native.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	return request
}

// localPortBytecode has the kernel list only the sockets on these ports. Each operation has a
// distance to go on by if it holds and one if not. Ending exactly accepts, and overshooting rejects.
func localPortBytecode(ports []uint16) []byte {
	if len(ports) > maxFilterPorts {
		return nil
	}
	const size = 4
	var code []byte
	add := func(op, yes byte, no uint16) { code = native.AppendUint16(append(code, op, yes), no) }
	end := (3*len(ports) + 1) * size
	for _, port := range ports {
		add(opLocalPortIs, 2*size, 3*size)
		add(0, 0, port)
		add(opJump, size, uint16(end-len(code)))
	}
	add(opJump, size, 2*size)
	return code
}

// subscription hears of sockets as they close.
type subscription struct {
	fd     int
	buffer []byte
}

// subscribe asks for the sockets that have one of the ports at that offset of their message.
// The kernel applies the filter, so that a busy neighbour cannot fill the queue.
func subscribe(groups, offset uint32, ports []uint16) (*subscription, error) {
	fd, err := openNetlink(unix.SOCK_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if len(ports) <= maxFilterPorts {
		filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: unix.SizeofNlMsghdr + offset}}
		for _, port := range ports {
			filter = append(filter,
				unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(port), Jf: 1},
				unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: bufferSize})
		}
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K})
		err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("subscribing to closed sockets: %w", err)
	}
	return &subscription{fd: fd, buffer: make([]byte, bufferSize)}, nil
}

func (s *subscription) close() {
	if s != nil {
		unix.Close(s.fd)
	}
}

// read shows what has been announced, and reports whether there was more than that.
func (s *subscription) read(visit func(socket)) (more bool, err error) {
	for range maxAnnouncements {
		n, err := unix.Read(s.fd, s.buffer)
		if err == nil {
			_, err = parseMessages(s.buffer[:n], visit)
		}
		switch {
		case errors.Is(err, unix.EAGAIN):
			return more, nil
		case errors.Is(err, unix.ENOBUFS):
			more = true
		case err != nil:
			return more, fmt.Errorf("reading closed sockets: %w", err)
		}
	}
	return true, nil
}

// parseMessages reads one datagram, and reports whether it ends a list. It allocates nothing.
func parseMessages(data []byte, visit func(socket)) (done bool, err error) {
	for len(data) >= unix.SizeofNlMsghdr {
		length, kind := native.Uint32(data), native.Uint16(data[4:])
		if length < unix.SizeofNlMsghdr || length > uint32(len(data)) {
			return false, errors.New("a netlink message is cut short")
		}
		body := data[unix.SizeofNlMsghdr:length]
		switch {
		case kind == unix.NLMSG_DONE, kind == unix.NLMSG_ERROR:
			if len(body) >= 4 && int32(native.Uint32(body)) < 0 {
				return true, unix.Errno(-int32(native.Uint32(body)))
			}
			return true, nil
		case kind == unix.SOCK_DIAG_BY_FAMILY && len(body) >= messageSize:
			info := attribute(body[messageSize:], attrInfo)
			// What remains of a closed connection can be in this state too, and has been announced.
			if s := parseSocket(body, info); info != nil || s.state != stateFinWait2 {
				visit(s)
			}
		}
		data = skip(data, int(length))
	}
	return false, nil
}

func parseSocket(message, info []byte) socket {
	address := func(at, portAt int) netip.AddrPort {
		ip := netip.AddrFrom16([16]byte(message[at:])).Unmap()
		if message[atFamily] == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(message[at:]))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(message[portAt:]))
	}
	s := socket{
		id:     native.Uint32(message[atCookie:]),
		state:  state(message[atState]),
		local:  address(atLocal, atLocalPort),
		peer:   address(atPeer, atPeerPort),
		inode:  native.Uint32(message[atInode:]),
		queued: int(native.Uint32(message[atQueued:])),
	}
	const atSilent, atSegments = unsafe.Offsetof(unix.TCPInfo{}.Last_data_recv), unsafe.Offsetof(unix.TCPInfo{}.Data_segs_in)
	if len(info) >= int(atSegments)+4 {
		s.silent = time.Duration(native.Uint32(info[atSilent:])) * time.Millisecond
		s.hasData = native.Uint32(info[atSegments:]) > 0
	}
	return s
}

// attribute returns the value of a netlink attribute, or nil.
func attribute(data []byte, kind uint16) []byte {
	for len(data) >= unix.SizeofNlAttr {
		length := int(native.Uint16(data))
		if length < unix.SizeofNlAttr || length > len(data) {
			break
		}
		if native.Uint16(data[2:]) == kind {
			return data[unix.SizeofNlAttr:length]
		}
		data = skip(data, length)
	}
	return nil
}

// skip passes over a message or an attribute, and its padding.
func skip(data []byte, length int) []byte { return data[min((length+3)&^3, len(data)):] }
