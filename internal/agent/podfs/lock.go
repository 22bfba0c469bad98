//go:build linux

package podfs

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The empty files. Locks on them belong to the open file, so one
// can be handed to another process, and be tested without being taken.
const (
	// Stopping is written after [Files.Announce], when the container is being stopped.
	Stopping Kind = "stopping"
	// HookBegan and HookEnded stand in for a Session that there was no space for. An empty file needs none.
	HookBegan Kind = "hook.began"
	HookEnded Kind = "hook.ended"
	// StepsLock and StopLock keep apart two preStop hooks, which a restarted kubelet causes.
	StepsLock Kind = "steps.lock"
	StopLock  Kind = "stop.lock"
)

// PollInterval is how often a lock is tested by whoever waits for it.
const PollInterval = 20 * time.Millisecond

// Announce shows the container as alive until every copy of the file is closed.
// It locks a byte of the run directory's mount point, which no application can remove.
func (f Files) Announce() (*os.File, error) {
	file, err := f.openMountPoint()
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, f.ownByte(unix.F_RDLCK)); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
	}
	return file, nil
}

// IsAlive reports whether the container announces itself at this moment.
func (f Files) IsAlive() bool {
	file, err := f.openMountPoint()
	if err != nil {
		return false
	}
	defer file.Close()
	lock := f.ownByte(unix.F_WRLCK)
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

// ownByte is a lock on the offset that stands for the container.
func (f Files) ownByte(lockType int16) *unix.Flock_t {
	hash := fnv.New64a()
	hash.Write([]byte(f.Container))
	return &unix.Flock_t{Type: lockType, Start: int64(hash.Sum64() & (1<<62 - 1)), Len: 1}
}

// MarkStopping tells peers that from now on a free lock means an exit.
func (f Files) MarkStopping() error { return f.Mark(Stopping) }

// Mark writes an empty file.
func (f Files) Mark(kind Kind) error { return f.replace(kind, func(io.Writer) error { return nil }) }

// WrittenAt returns when a file was written, if it exists.
func (f Files) WrittenAt(kind Kind) (at time.Time, found bool) {
	info, err := os.Lstat(f.Path(kind))
	if err != nil || !info.Mode().IsRegular() {
		return time.Time{}, false
	}
	return info.ModTime(), true
}

// WrittenSince reports whether the file exists and is no older than t.
func (f Files) WrittenSince(kind Kind, t time.Time) bool {
	at, found := f.WrittenAt(kind)
	return found && !at.Before(t)
}

// AwaitLock waits until no other process has this lock, and keeps it until the file is closed.
func (f Files) AwaitLock(ctx context.Context, kind Kind) (*os.File, error) {
	file, err := f.openLock(kind)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EAGAIN) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), file.Close())
		case <-time.After(PollInterval):
		}
	}
}

func (f Files) openLock(kind Kind) (*os.File, error) {
	if err := f.makeRunDir(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(f.Path(kind), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, err
	}
	if err := file.Chmod(0o644); err != nil { // The umask may hide it from other users.
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
