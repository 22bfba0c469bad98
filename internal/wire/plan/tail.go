package plan

import (
	"strings"
	"unicode/utf8"
)

// Tail keeps the end of an action's output, in constant memory.
type Tail struct{ kept []byte }

// tailBytes has room for a character that the cut falls in.
const tailBytes = MaxOutputBytes + utf8.UTFMax

func (t *Tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(len(p)-tailBytes, 0):]...)
	if extra := len(t.kept) - tailBytes; extra > 0 {
		t.kept = t.kept[:copy(t.kept, t.kept[extra:])]
	}
	return len(p), nil
}

// String returns at most [MaxOutputBytes] of valid UTF-8.
func (t *Tail) String() string { return LastBytes(string(t.kept), MaxOutputBytes) }

// LastBytes returns the end of text as valid UTF-8 of at most n bytes.
func LastBytes(text string, n int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	start := max(len(text)-n, 0)
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}
