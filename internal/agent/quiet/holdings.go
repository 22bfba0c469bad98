//go:build linux

package quiet

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// holdings says which of the container's processes have which servers' sockets open.
type holdings struct {
	byInode map[uint32][]int
	// hidden are the processes whose files cannot be seen, such as another user's.
	hidden []int
}

func (h holdings) has(inode uint32) bool { return len(h.byInode[inode]) > 0 }

// readersOf returns every process that may read from these sockets, or none if one of them has no known holder.
func (h holdings) readersOf(inodes []uint32) []int {
	var readers []int
	for _, inode := range inodes {
		if !h.has(inode) {
			return nil
		}
		readers = append(readers, h.byInode[inode]...)
	}
	if len(readers) > 0 {
		readers = append(readers, h.hidden...)
	}
	slices.Sort(readers)
	return slices.Compact(readers)
}

func readHoldings(pids []int, found servers) holdings {
	h := holdings{byInode: map[uint32][]int{}}
	for _, s := range slices.Concat(found.tcp, found.udp) {
		h.byInode[s.inode] = nil
	}
	for _, pid := range pids {
		err := readSocketInodes(pid, func(inode uint32) {
			if holders, wanted := h.byInode[inode]; wanted {
				h.byInode[inode] = append(holders, pid)
			}
		})
		if errors.Is(err, os.ErrPermission) {
			h.hidden = append(h.hidden, pid)
		}
	}
	return h
}

// readSocketInodes allocates nothing for each open file, since a server may have very many. The
// usual ways to list a directory and read a link would leave a megabyte of garbage for 20,000.
func readSocketInodes(pid int, visit func(inode uint32)) error {
	const atLength, atName = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Name)
	dir, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	buffer := pages.Get().(*page)
	defer pages.Put(buffer)
	var target [len("socket:[18446744073709551615]")]byte
	for {
		size, err := unix.Getdents(dir, buffer[:])
		if size <= 0 {
			return err
		}
		for entries := buffer[:size]; len(entries) > 0; entries = entries[native.Uint16(entries[atLength:]):] {
			n, _, errno := unix.Syscall6(unix.SYS_READLINKAT, uintptr(dir), uintptr(unsafe.Pointer(&entries[atName])),
				uintptr(unsafe.Pointer(&target)), uintptr(len(target)), 0, 0)
			if errno == unix.EINVAL || errno == unix.ENOENT { // It is "." or "..", or has just been closed.
				continue
			}
			if errno != 0 {
				return errno
			}
			if number, found := bytes.CutPrefix(target[:n], []byte("socket:[")); found {
				inode, _ := strconv.ParseUint(string(bytes.TrimSuffix(number, []byte("]"))), 10, 64)
				visit(uint32(inode))
			}
		}
	}
}

// cpuTime is how long the processes have run in all. It is not known for none, or once one has exited.
func cpuTime(pids []int) (total time.Duration, known bool) {
	for _, pid := range pids {
		var t unix.Timespec
		// This is the clock that clock_getcpuclockid(3) returns. It counts nanoseconds, and anyone may read it.
		if err := unix.ClockGettime(int32(^pid<<3|2), &t); err != nil {
			return 0, false
		}
		total += time.Duration(t.Nano())
	}
	return total, len(pids) > 0
}
