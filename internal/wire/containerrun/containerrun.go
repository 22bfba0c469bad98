// Package containerrun dates the present run of a container. Files in an emptyDir
// survive a restart, and what an earlier run left there must not be believed.
package containerrun

import (
	"io"
	"io/fs"
	"os"
	"time"
)

// Started is when the runtime set this container up, or zero if nothing shows it.
//
// The runtime makes /dev/fd and mounts /proc anew for every run. Either can be
// older: /dev if the host's is mounted, /proc under a shared PID namespace
// before Linux 5.8. The age of process 1 would be wrong under every shared one.
func Started() time.Time {
	var started time.Time
	for _, path := range []string{"/dev/fd", "/proc"} {
		if info, err := os.Lstat(path); err == nil && info.ModTime().After(started) {
			started = info.ModTime()
		}
	}
	return started
}

// ReadFile reads a file that was written during this run. It returns
// [fs.ErrNotExist] for an older one.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.ModTime().Before(Started()) {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return io.ReadAll(file)
}
