// Package memory finds out how much more a container can use before the kernel kills it.
package memory

import (
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
)

// Unlimited is the room of a container that has no limit, or whose cgroup cannot be read.
const Unlimited = math.MaxInt64

// Room is the container's limit, less what the kernel cannot reclaim from it. cgroups is /sys/fs/cgroup. That
// is the container's own cgroup unless it is privileged, so the path in /proc/self/cgroup is tried as well.
func Room(cgroups, proc fs.FS) int64 {
	room := min(roomV2(cgroups, "."), roomV1(cgroups, "memory"))
	for line := range strings.Lines(read(proc, "self/cgroup")) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		switch controller, own, _ := strings.Cut(line, ":"); controller {
		case "":
			room = min(room, roomV2(cgroups, path.Join(".", own)))
		case "memory":
			room = min(room, roomV1(cgroups, path.Join("memory", own)))
		}
	}
	return max(room, 0)
}

func roomV2(cgroups fs.FS, dir string) int64 {
	limit, limited := number(cgroups, dir, "memory.max")
	if !limited {
		return Unlimited
	}
	swapLimit, _ := number(cgroups, dir, "memory.swap.max")
	swapped, _ := number(cgroups, dir, "memory.swap.current")
	return limit + max(swapLimit-swapped, 0) -
		sum(cgroups, dir, "active_anon", "inactive_anon", "unevictable", "kernel_stack", "pagetables", "slab_unreclaimable", "sock")
}

func roomV1(cgroups fs.FS, dir string) int64 {
	limit, limited := number(cgroups, dir, "memory.limit_in_bytes")
	if !limited {
		return Unlimited
	}
	pinned := sum(cgroups, dir, "total_active_anon", "total_inactive_anon", "total_unevictable")
	// This version counts the kernel's reclaimable caches with the rest of its memory.
	// So no more is believed than a few threads and the page tables would take.
	const threads, pagesPerTable = 512 << 10, 512
	kernel, _ := number(cgroups, dir, "memory.kmem.usage_in_bytes")
	return limit - pinned - min(kernel, threads+pinned/pagesPerTable)
}

// sum adds up entries of memory.stat. The kernel's lists of anonymous
// pages include files in a tmpfs, and leave out what MADV_FREE has given back.
func sum(cgroups fs.FS, dir string, keys ...string) (total int64) {
	stat := "\n" + read(cgroups, path.Join(dir, "memory.stat"))
	for _, key := range keys {
		_, rest, _ := strings.Cut(stat, "\n"+key+" ")
		value, _, _ := strings.Cut(rest, "\n")
		bytes, _ := strconv.ParseInt(value, 10, 64) // An older kernel lacks some.
		total += bytes
	}
	return total
}

// number returns false for a file that is missing or says "max".
func number(cgroups fs.FS, dir, name string) (value int64, found bool) {
	value, err := strconv.ParseInt(strings.TrimSpace(read(cgroups, path.Join(dir, name))), 10, 64)
	return value, err == nil
}

func read(files fs.FS, name string) string {
	data, _ := fs.ReadFile(files, name)
	return string(data)
}
