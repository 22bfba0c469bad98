//go:build linux

// Package child starts processes and is the one place that waits for them.
package child

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Reaper waits for every child of this process, adopted ones included. A
// program has at most one, and then waits for no process by other means.
type Reaper struct {
	mu      sync.Mutex
	started map[int]chan<- Exit
	ended   int
	reaped  chan struct{}
}

// NewReaper also makes this process adopt the orphans of its descendants. They
// would otherwise fall to process 1, and some servers take a strange child's
// death for a crash of their own.
func NewReaper() *Reaper {
	// Where a sandbox refuses this, orphans go to process 1 as they always did.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	r := &Reaper{started: map[int]chan<- Exit{}, reaped: make(chan struct{}, 1)}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			r.Reap()
		}
	}()
	return r
}

// Reaped receives after one or more children have ended.
func (r *Reaper) Reaped() <-chan struct{} { return r.reaped }

// Reap collects the children that have ended, and returns how many ever have.
func (r *Reaper) Reap() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return r.ended
		}
		r.ended++
		if done, ours := r.started[pid]; ours {
			delete(r.started, pid)
			done <- Exit{status}
		}
		select {
		case r.reaped <- struct{}{}:
		default:
		}
	}
}

// Exit is how a process ended.
type Exit struct{ status unix.WaitStatus }

// Code is the exit code as a shell gives it: 128+n after signal n.
func (e Exit) Code() int {
	if e.status.Signaled() {
		return 128 + int(e.status.Signal())
	}
	return e.status.ExitStatus()
}

func (e Exit) String() string {
	if e.status.Signaled() {
		return fmt.Sprintf("was ended by signal %d (%s)", int(e.status.Signal()), e.status.Signal())
	}
	return fmt.Sprintf("exited with code %d", e.Code())
}

// Process is a started child. It leads its own process group.
type Process struct {
	PID int
	// Done receives once.
	Done <-chan Exit
}

// Start starts a command, found through PATH, with files as its first descriptors.
func (r *Reaper) Start(command, env []string, files []*os.File, attr syscall.SysProcAttr) (Process, error) {
	path, err := find(command)
	if err != nil {
		return Process{}, err
	}
	attr.Setpgid = true
	r.mu.Lock() // The child may end before it is listed.
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, command, &syscall.ProcAttr{Env: env, Files: descriptors(files), Sys: &attr})
	if err != nil {
		return Process{}, fmt.Errorf("cannot start %q: %w", command[0], err)
	}
	done := make(chan Exit, 1)
	r.started[pid] = done
	return Process{PID: pid, Done: done}, nil
}

// Become replaces this process with a command, and returns only if it cannot.
func Become(command, env []string) error {
	path, err := find(command)
	if err != nil {
		return err
	}
	return fmt.Errorf("cannot start %q: %w", command[0], unix.Exec(path, command, env))
}

func find(command []string) (path string, err error) {
	if len(command) == 0 {
		return "", fmt.Errorf("the command is empty: %w", exec.ErrNotFound)
	}
	path, err = exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", fmt.Errorf("cannot start %q: %w", command[0], errors.Unwrap(err))
	}
	return path, nil
}

// StartFailureCode is a shell's exit code for an error from [Reaper.Start].
func StartFailureCode(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

func descriptors(files []*os.File) []uintptr {
	fds := make([]uintptr, len(files))
	for i, file := range files {
		fds[i] = file.Fd()
	}
	return fds
}

// Detach starts this program again with another subcommand, to outlive this
// process. A nil stdin or stdout is /dev/null.
func Detach(subcommand string, stdin, stdout *os.File) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	files := []*os.File{cmp.Or(stdin, null), cmp.Or(stdout, null), null}
	start := func(flags uintptr) error {
		_, err := syscall.ForkExec("/proc/self/exe", []string{os.Args[0], subcommand}, &syscall.ProcAttr{
			Env: os.Environ(), Files: descriptors(files), Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: flags},
		})
		return err
	}
	// As a sibling it belongs to the runtime. As an orphan it would fall to
	// process 1, which may wait for all of its children before it exits.
	if start(unix.CLONE_PARENT) == nil {
		return nil
	}
	if err := start(0); err != nil {
		return fmt.Errorf("starting the agent's %s process: %w", subcommand, err)
	}
	return nil
}
