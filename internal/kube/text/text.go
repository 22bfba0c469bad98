// Package text cuts text to the sizes that the API allows.
package text

import (
	"strings"
	"unicode/utf8"
)

// Head returns the start of text as valid UTF-8 of at most limit bytes.
func Head(text string, limit int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}
