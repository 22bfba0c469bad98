//go:build linux

package podfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
)

// openMountPoint opens the root of the file system that the containers share.
func (f Files) openMountPoint() (*os.File, error) {
	if f.RunDir == plan.RunDirInShm {
		return os.Open(filepath.Dir(f.RunDir))
	}
	return os.Open(f.RunDir)
}

// makeRunDir makes the run directory if it is missing. Under /dev/shm nothing else
// does, and the application or a new sandbox can remove it, so every write begins with this.
func (f Files) makeRunDir() error {
	if _, err := os.Lstat(f.RunDir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Containers of other users get here at the same moment, so it must have its mode before it has its name.
	made, err := os.MkdirTemp(filepath.Dir(f.RunDir), filepath.Base(f.RunDir)+"-*")
	if err != nil {
		return fmt.Errorf("making %s: %w", f.RunDir, err)
	}
	defer os.Remove(made)
	if err = os.Chmod(made, fs.ModeSticky|fs.ModePerm); err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, made, unix.AT_FDCWD, f.RunDir, unix.RENAME_NOREPLACE)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("making %s: %w", f.RunDir, err)
	}
	return nil
}

// replace is [Replace] for one of the container's files.
func (f Files) replace(kind Kind, write func(io.Writer) error) error {
	if err := f.makeRunDir(); err != nil {
		return err
	}
	return Replace(f.Path(kind), 0o644, write)
}
