//go:build linux

// Package podfs reads and writes the volumes that injection gives a container.
//
// The run directory is shared by containers of different users. Each writes
// only files of its own name, and follows no link that another may have left.
package podfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"postlude.dev/postlude/internal/wire/containerrun"
	"postlude.dev/postlude/internal/wire/plan"
)

// Files is one container's view of the volumes.
type Files struct {
	// RunDir and PodDir are as described in package plan.
	RunDir, PodDir string
	Container      string
}

// Kind names one of a container's files in the run directory.
type Kind string

// The files that hold JSON.
const (
	Notice   Kind = "notice.json"
	Session  Kind = "session.json"
	Progress Kind = "stop.json"
	// Ending is a copy of the session with the result of the stop or of the deferred
	// command. Those run beside any second preStop hook, which rewrites Session.
	Ending Kind = "ending.json"
)

// Of returns the view of another container of the pod.
func (f Files) Of(container string) Files {
	f.Container = container
	return f
}

// Path is where the container's file of this kind is.
func (f Files) Path(kind Kind) string {
	return filepath.Join(f.RunDir, f.Container+"."+string(kind))
}

// Remove removes a file that may not exist.
func (f Files) Remove(kind Kind) error {
	if err := os.Remove(f.Path(kind)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Save replaces a file with value as JSON.
func Save[T any](f Files, kind Kind, value T) error {
	return f.replace(kind, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	})
}

// Load reads what [Save] wrote since the calling container last started.
func Load[T any](f Files, kind Kind) (value T, found bool) {
	data, err := containerrun.ReadFile(f.Path(kind))
	if err != nil || json.Unmarshal(data, &value) != nil {
		var none T
		return none, false
	}
	return value, true
}

// Replace writes a file so that a reader sees all of it or none, whatever the umask.
// It does not wait for the disk: after a node's crash, the installer runs again.
func Replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	err = errors.Join(write(file), file.Chmod(mode), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Join(err, os.Remove(file.Name())))
	}
	return nil
}

// Projected returns a file of the projected volume, or "" if it cannot be read.
func (f Files) Projected(name string) string {
	data, err := os.ReadFile(filepath.Join(f.PodDir, name))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// Stamp returns the pod's stamp, however old.
func (f Files) Stamp() (stamp plan.Stamp, found bool) {
	stamp, err := plan.DecodeStamp(f.Projected(plan.FileStamp), f.Projected(plan.FileUID))
	return stamp, err == nil
}

// ParseMap reads labels or annotations as the downward API writes them: one
// key="value" a line, quoted as in Go. It ignores other lines.
func ParseMap(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.SplitSeq(text, "\n") {
		key, quoted, _ := strings.Cut(line, "=")
		if value, err := strconv.Unquote(quoted); err == nil {
			values[key] = value
		}
	}
	return values
}
