package driver

import (
	"io"
	"unicode/utf8"

	"postlude.dev/postlude/internal/kube/text"
	"postlude.dev/postlude/internal/wire/plan"
)

// ReadOutput reads until the end or an error, and returns the last 2 KiB as valid UTF-8.
func ReadOutput(r io.Reader) string {
	var tail tailWriter
	_, _ = io.Copy(&tail, r) // What came before the error is still worth keeping.
	return text.Tail(string(tail), plan.MaxOutputBytes)
}

// tailWriter keeps a little more than an output, so that a character which it
// cuts in two is never part of one.
type tailWriter []byte

func (w *tailWriter) Write(p []byte) (int, error) {
	const keep = plan.MaxOutputBytes + utf8.UTFMax
	*w = append(*w, p[max(len(p)-keep, 0):]...)
	*w = (*w)[max(len(*w)-keep, 0):]
	return len(p), nil
}
