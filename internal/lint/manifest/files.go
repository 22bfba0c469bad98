package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

const remedyEncoding = "Save it as plain UTF-8 text. If it is a packaged chart, render it with helm template."

// readText returns a file as UTF-8 with plain line ends.
func readText(r io.Reader) (string, *Error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return "", fileError(err)
	}
	if len(data) > MaxBytes {
		return "", &Error{Cause: fmt.Sprintf("it is larger than the limit of %d MiB", MaxBytes>>20), Remedy: remedyLimit}
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fileError(err)
	}
	// Files that were concatenated have a byte-order mark at the start of each part.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "").Replace(string(data))
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.ContainsFunc(line, isControl) {
			return "", &Error{Line: number, Cause: "it is not UTF-8 text, or it has a control character", Remedy: remedyEncoding}
		}
	}
	return text, nil
}

// isControl reports whether both YAML and JSON forbid the character.
func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }
