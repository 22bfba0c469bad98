//go:build linux

package agent

import (
	"fmt"
	"io"
	"os"

	"postlude.dev/postlude/internal/agent/podfs"
)

// install copies the running program to path, for any user to run. The kubelet
// runs init containers again when it remakes a sandbox, so path may exist.
func install(path string) error {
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
