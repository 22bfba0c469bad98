//go:build linux

package child

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// outputWait is how long output is still read after a command has exited.
	outputWait = 50 * time.Millisecond
	// killWait bounds the wait for a killed command, which may be stuck in the kernel.
	killWait = 500 * time.Millisecond
	// pipeBytes is what a pipe holds by default.
	pipeBytes = 64 << 10
)

// Job is a command whose output is captured.
type Job struct {
	Command, Env []string
	// Output gets both streams.
	Output io.Writer
	// OnPipeLeftOpen, if set, is lent the output pipe when processes that the
	// command left in the background still hold it.
	OnPipeLeftOpen func(pipe *os.File)
}

// Run runs a job to its end. If ctx ends first, it kills the job's process
// group and returns the context's error.
func (r *Reaper) Run(ctx context.Context, job Job) (Exit, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return Exit{}, err
	}
	defer null.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return Exit{}, err
	}
	defer output.Close()
	// Should the preStop hook be killed, the next one must not find the command still running.
	process, err := r.Start(job.Command, job.Env, []*os.File{null, input, input}, syscall.SysProcAttr{Pdeathsig: unix.SIGKILL})
	input.Close()
	if err != nil {
		return Exit{}, err
	}
	atEOF := make(chan bool, 1)
	go func() { atEOF <- capture(job.Output, output) }()

	exit, err := await(ctx, process)
	_ = output.SetReadDeadline(time.Now().Add(outputWait)) // A pipe always takes one.
	if !<-atEOF && err == nil && job.OnPipeLeftOpen != nil {
		job.OnPipeLeftOpen(output)
	}
	return exit, err
}

func await(ctx context.Context, process Process) (Exit, error) {
	select {
	case exit := <-process.Done:
		return exit, nil
	case <-ctx.Done():
	}
	_ = unix.Kill(-process.PID, unix.SIGKILL) // It may just have ended.
	select {
	case <-process.Done:
	case <-time.After(killWait):
	}
	return Exit{}, ctx.Err()
}

// capture copies until the end of the pipe or its read deadline. On a starved
// CPU the deadline can pass with output unread, so it takes what is there once more.
func capture(to io.Writer, pipe *os.File) (atEOF bool) {
	if _, err := io.Copy(to, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		return true
	}
	raw, err := pipe.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) { // The pipe is open until Run returns.
		buffer := make([]byte, pipeBytes)
		for range 2 {
			n, err := unix.Read(int(fd), buffer)
			if n <= 0 {
				atEOF = err == nil
				return
			}
			_, _ = to.Write(buffer[:n])
		}
	})
	return atEOF
}

// Environ returns this process's environment without the agent's own
// variables, and with the given NAME=value pairs in place of others of their name.
func Environ(set ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "POSTLUDE_") })
	for _, pair := range set {
		name, _, _ := strings.Cut(pair, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		env = append(env, pair)
	}
	return env
}
