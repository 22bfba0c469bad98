package manifest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ReadPath adds a file, or the YAML and JSON files of a directory. In a
// directory it passes over hidden entries, and files that are not meant for
// Kubernetes, such as a chart's values.
func (s *Set) ReadPath(path string, recursive bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil && strings.Contains(path, "://"):
		s.fail(path, &Error{Cause: "lint does not fetch URLs", Remedy: "Download it, or pipe it to -f -."})
	case err != nil:
		s.fail(path, fileError(err))
	case !info.IsDir():
		s.readFile(path, true)
	case s.readDir(path, recursive) == 0:
		s.fail(path, &Error{Cause: "the directory has no .yaml, .yml or .json file", Remedy: "Check the path."})
	}
}

// readDir returns how many files it tried. It follows links to files, but not
// to directories, which could lead in a circle.
func (s *Set) readDir(dir string, recursive bool) int {
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.fail(dir, fileError(err))
		return 1
	}
	tried := 0
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			if recursive {
				tried += s.readDir(path, true)
			}
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			// A named pipe would block for ever.
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				s.readFile(path, false)
				tried++
			}
		}
	}
	return tried
}

func (s *Set) readFile(path string, named bool) {
	file, err := os.Open(path)
	if err != nil {
		s.fail(path, fileError(err))
		return
	}
	defer file.Close()
	s.read(path, file, named)
}

func fileError(err error) *Error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &Error{Cause: "it cannot be read: " + err.Error(), Remedy: "Check the path and its permissions."}
}
