//go:build linux

package child

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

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
