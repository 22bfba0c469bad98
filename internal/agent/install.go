//go:build linux

package agent

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/agent/podfs"
	"postlude.dev/postlude/internal/wire/plan"
)

// replacementWait gives the controller time to replace a pod whose agent cannot run. A Job would count an exit as a failure.
const replacementWait = 2 * time.Minute

// install copies the running program for any user to run, and returns the exit code. It checks the
// copy through a read-only mount like the application's, since runtimes differ in which mounts keep noexec.
func install(paths Paths, wait time.Duration) int {
	if err := copySelf(paths.Install); err != nil {
		warn(err)
		return 1
	}
	if err := unix.Access(paths.Agent, unix.X_OK); err != nil {
		warn(fmt.Errorf("%s cannot be executed, as happens where the kubelet's directory is mounted noexec: %w", paths.Agent, err))
		time.Sleep(wait)
		return plan.ExitNotExecutable
	}
	return 0
}

// copySelf replaces an earlier copy: the kubelet runs init containers again when it remakes a sandbox.
func copySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return fmt.Errorf("reading the agent: %w", err)
	}
	defer self.Close()
	return podfs.Replace(path, 0o555, func(w io.Writer) error {
		_, err := io.Copy(w, self)
		return err
	})
}
