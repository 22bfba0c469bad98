package screen

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCleanSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	got := Clean("\x1b[2J\a\r\n\x7f\u009b\u202e\x9b é 日本")
	if want := `\x1b[2J\a\r\n\x7f\u009b\u202e` + "\uFFFD é 日本"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTextIsWrappedUnderItsLead(t *testing.T) {
	var out strings.Builder
	s := &Screen{Out: &out, Width: 25}
	s.Hang(Plain.Of("Fix: "), Plain.Of("one two three four five\n日本語日本語日本語日本語"))
	s.Quote("| ", "first\r\n  second\n")
	want := "Fix: one two three four\n     five\n     日本語日本語日本語日\n     本語\n| first\n|   second\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestAPipeGetsWholeLinesAndNoColor(t *testing.T) {
	t.Setenv("COLUMNS", "")
	var out strings.Builder
	long := strings.Repeat("word ", 40) + "end"
	if New(&out).Hang(Span{}, Red.Of(long)); out.String() != long+"\n" {
		t.Errorf("got %q", &out)
	}
}

func FuzzOutputIsSafeAndFits(f *testing.F) {
	f.Add("\x1b]0;title\a\xff\u2028 " + strings.Repeat("日", 50))
	f.Fuzz(func(t *testing.T, text string) {
		var out strings.Builder
		s := &Screen{Out: &out, Width: 40}
		s.Hang(Plain.Of("- "), Red.Of(text))
		s.Quote("| ", text)
		s.Line(Plain.Of(Fit(text, 40)))
		for line := range strings.SplitSeq(out.String(), "\n") {
			if strings.ContainsFunc(line, Unsafe) || !utf8.ValidString(line) || Columns(line) > 40 {
				t.Errorf("wrote %q", line)
			}
		}
	})
}
