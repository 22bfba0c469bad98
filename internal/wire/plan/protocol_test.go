package plan

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzTailIsTheEndAsText(f *testing.F) {
	f.Add("short", "\xff")
	f.Add(strings.Repeat("行", 1000), "end")
	f.Add("start", strings.Repeat("é", 3000))
	f.Fuzz(func(t *testing.T, first, second string) {
		var tail Tail
		for _, text := range []string{first, second} {
			if n, err := tail.Write([]byte(text)); n != len(text) || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
			}
		}
		got, all := tail.String(), first+second
		if len(got) > MaxOutputBytes || !utf8.ValidString(got) {
			t.Fatalf("kept %d bytes: %q", len(got), got)
		}
		if utf8.ValidString(all) && got != LastBytes(all, MaxOutputBytes) {
			t.Errorf("kept %q of %q", got, all)
		}
	})
}
