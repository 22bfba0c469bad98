package manifest

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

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
