package manifest

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// readText returns a file as UTF-8 with plain line ends.
func readText(r io.Reader) (string, *Error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return "", fileError(err)
	}
	if len(data) > MaxBytes {
		return "", &Error{Cause: fmt.Sprintf("it is larger than the limit of %d MiB", MaxBytes>>20), Remedy: remedyLimit}
	}
	// The UTF-8 decoder replaces what is not UTF-8, such as a Latin-1 name in a comment.
	if data, err = encodingOf(data).NewDecoder().Bytes(data); err != nil {
		return "", fileError(err)
	}
	if at := bytes.IndexByte(data, 0); at >= 0 {
		return "", &Error{Line: 1 + bytes.Count(data[:at], []byte("\n")), Cause: "it is not text: it holds a NUL byte",
			Remedy: "Save it as UTF-8. Unpack a packaged chart and render it with helm template."}
	}
	// Files that were joined have a byte-order mark at the start of each part.
	plain := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "").Replace(string(data))
	return strings.TrimSuffix(plain, "\x1a"), nil // The end-of-file mark of Windows' copy command.
}

// encodingOf goes by the byte-order mark, or else by the first character, which is ASCII in any manifest.
func encodingOf(data []byte) encoding.Encoding {
	has := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case has("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case has("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case has("\xff\xfe"), len(data) > 1 && data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case has("\xfe\xff"), len(data) > 1 && data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return unicode.UTF8
}
