package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	corev1 "k8s.io/api/core/v1"
)

const pod = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: café\n"

// summary lists each object with the line of its name, then each error.
func summary(s Set) []string {
	var lines []string
	for _, o := range s.Objects {
		lines = append(lines, fmt.Sprintf("%s@%d", o, o.Root.Line("metadata", "name")))
	}
	for _, err := range s.Errors {
		lines = append(lines, fmt.Sprintf("%d: %s", err.Line, err.Cause))
	}
	return lines
}

func inUTF16(t *testing.T, order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func aliasBomb() string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return text
}

func TestRead(t *testing.T) {
	const (
		template = ": this is a template that has not been rendered: it holds {{ }}"
		tooDeep  = "1: lists and maps nest deeper than the limit of 200 levels"
	)
	crlf, one := strings.ReplaceAll(pod, "\n", "\r\n"), []string{"Pod/café@4"}
	for name, tc := range map[string]struct {
		file, text string
		want       []string
	}{
		"CRLF":                 {text: crlf, want: one},
		"CR":                   {text: strings.ReplaceAll(pod, "\n", "\r"), want: one},
		"a byte-order mark":    {text: "\uFEFF" + pod, want: one},
		"joined files":         {text: "\uFEFF" + pod + "\uFEFF---\n" + pod, want: []string{"Pod/café@4", "Pod/café@9"}},
		"PowerShell's UTF-16":  {text: inUTF16(t, unicode.LittleEndian, unicode.UseBOM, crlf), want: one},
		"nothing":              {text: "\n# none\n"},
		"empty documents":      {text: "---\n# Source: a.yaml\n---\n--- # next\n" + pod + "...\n---\nnull\n", want: []string{"Pod/café@8"}},
		"a directive":          {text: "%YAML 1.2\n---\n" + pod, want: []string{"Pod/café@6"}},
		"dashes in block text": {text: pod + "data: |\n  ---\n  x\n", want: one},
		"a List":               {text: "kind: List\nitems:\n- {kind: Pod, metadata: {name: a}}\n- {kind: Gadget, metadata: {name: b}}", want: []string{"Pod/a@3", "Gadget/b@4"}},
		"a typed list":         {text: "kind: PodList\nitems:\n- metadata: {name: a}", want: []string{"Pod/a@3"}},
		"merge keys":           {text: "base: &base\n  name: a\nkind: Pod\nmetadata:\n  <<: [*base, {name: b}]", want: []string{"Pod/a@2"}},
		"JSON":                 {text: "{\n\t\"kind\": \"Pod\",\n\t\"metadata\": {\n\t\t\"name\": \"\\ud83d\\ude00\\/\"}}", want: []string{"Pod/😀/@4"}},
		"a stream of JSON":     {text: `{"kind":"Pod","metadata":{"name":"a"}}` + "\n" + `[{"kind":"Pod","metadata":{"name":"b"}}]`, want: []string{"Pod/a@1", "Pod/b@2"}},
		"YAML's flow style":    {text: "{kind: Pod, metadata: {name: a}}", want: []string{"Pod/a@1"}},

		"broken JSON":               {file: "a.json", text: "{\"kind\": \"Pod\",\n\"metadata\": {\"name\": \"a\"", want: []string{"2: it is not valid JSON: unexpected EOF"}},
		"a broken document":         {text: "a:\n  b: 1\n  c: 2\n d: 3\ne: 4\n---\n" + pod, want: []string{"Pod/café@10", "3: it is not valid YAML: did not find expected key"}},
		"a tab":                     {text: pod + "spec:\n\tx: 1\n", want: []string{"6: it is not valid YAML: the line is indented with a tab, and YAML takes only spaces"}},
		"a no-break space":          {text: "kind:\u00a0Pod\nspec: {}\n", want: []string{"1: it is not valid YAML: the line has a no-break space, and YAML takes only plain spaces"}},
		"no-break indentation":      {text: "kind: Pod\nspec:\n\u00a0\u00a0containers: []\n", want: []string{"3: the line has a no-break space, and YAML takes only plain spaces"}},
		"a Markdown fence":          {text: "```yaml\n" + pod + "```\n", want: []string{"1: it is not valid YAML: the line is a Markdown fence"}},
		"an unknown anchor":         {text: pod + "spec: *none\n", want: []string{"1: it is not valid YAML: unknown anchor 'none' referenced"}},
		"a template's value":        {text: pod + "spec:\n  replicas: {{ .Values.n }}\n", want: []string{"6" + template}},
		"a template's condition":    {text: "{{- if .Values.on }}\n" + pod + "{{- end }}\n", want: []string{"1" + template}},
		"a template in a name":      {text: "kind: Pod\nmetadata:\n  name: web-{{ .Release.Name }}\n", want: []string{"3" + template}},
		"braces in text are no cue": {text: pod + "rule: |\n  {{ $value }}\nx: a: b\n", want: []string{"7: it is not valid YAML: mapping values are not allowed in this context"}},
		"an object with no kind":    {text: "apiVersion: v1\nmetadata: {name: a}\n", want: []string{"1: this object has no kind"}},
		"prose":                     {text: "hello\n", want: []string{"1: this is not a Kubernetes manifest: it has no kind"}},
		"too large":                 {text: strings.Repeat("#", MaxBytes+1), want: []string{"0: it is larger than the limit of 16 MiB"}},
		"too many entries":          {text: "[" + strings.Repeat("1,", maxEntries+1), want: []string{"0: it has more than the limit of 1000000 lines and commas"}},
		"endless JSON":              {text: strings.Repeat("[", 1<<20), want: []string{tooDeep}},
		"endless YAML":              {text: "a: " + strings.Repeat("[", 1<<20), want: []string{tooDeep}},
		"just too deep":             {text: "a: " + strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth), want: []string{tooDeep}},
		"an anchor in itself":       {text: "a: &a [*a]", want: []string{`1: the anchor "a" contains itself`}},
		"aliases that multiply":     {text: aliasBomb(), want: []string{"7: its aliases expand beyond the limit of 16 MiB"}},
	} {
		t.Run(name, func(t *testing.T) {
			var s Set
			s.Read(tc.file, strings.NewReader(tc.text))
			if diff := cmp.Diff(tc.want, summary(s)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAFileInAnotherEncodingIsRefusedWithARemedy(t *testing.T) {
	inUTF32 := func(order utf32.Endianness) string {
		encoded, err := utf32.UTF32(order, utf32.UseBOM).NewEncoder().String(pod)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, tc := range map[string]struct {
		text string
		line int
	}{
		"UTF-16LE without a mark":    {inUTF16(t, unicode.LittleEndian, unicode.IgnoreBOM, pod), 1},
		"UTF-16BE without a mark":    {inUTF16(t, unicode.BigEndian, unicode.IgnoreBOM, pod), 1},
		"UTF-16 appended to UTF-8":   {pod + inUTF16(t, unicode.LittleEndian, unicode.UseBOM, "---\n"+pod), 5},
		"UTF-32LE":                   {inUTF32(utf32.LittleEndian), 1},
		"UTF-32BE":                   {inUTF32(utf32.BigEndian), 1},
		"Latin-1 in a comment":       {pod + "# J\xfcrgen\n", 5},
		"Latin-1 in JSON":            {"{\"kind\": \"Pod\",\n\"metadata\": {\"name\": \"caf\xe9\"}}", 2},
		"Latin-1 after a UTF-8 mark": {"\uFEFF" + pod + "# J\xfcrgen\n", 5},
		"Ctrl-Z at the end":          {pod + "\x1a", 5},
		"a packaged chart":           {"\x1f\x8b\x08\x00", 1},
	} {
		t.Run(name, func(t *testing.T) {
			var s Set
			s.Read("app.yaml", strings.NewReader(tc.text))
			if len(s.Objects) > 0 || len(s.Errors) != 1 {
				t.Fatalf("got %q, want one error", summary(s))
			}
			if err := s.Errors[0]; err.File != "app.yaml" || err.Line != tc.line || !strings.Contains(err.Remedy, "Save it as plain UTF-8") {
				t.Errorf("got %+v, want line %d and how to save it", err, tc.line)
			}
		})
	}
}

func TestReadPathPassesOverWhatIsNoManifest(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": pod, "broken.yaml": "a: [", "sub/b.YML": pod, ".git/c.yaml": pod, "README.md": "{{", "values.yaml": "replicas: 1", "Chart.yaml": "apiVersion: v2\nname: x",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, tc := range []struct {
		path            string
		recursive       bool
		objects, errors int
	}{{dir, true, 2, 1}, {dir, false, 1, 1}, {filepath.Join(dir, "values.yaml"), true, 0, 1}, {filepath.Join(dir, "none"), true, 0, 1}, {t.TempDir(), true, 0, 1}} {
		var s Set
		if s.ReadPath(tc.path, tc.recursive); len(s.Objects) != tc.objects || len(s.Errors) != tc.errors {
			t.Errorf("%+v: got %q", tc, summary(s))
		}
	}
}

func TestDecodeNamesTheFieldThatHasTheWrongType(t *testing.T) {
	var s Set
	s.Read("", strings.NewReader("kind: X\nname: a\nstdin: yes\nresources: nonsense\ncommand: [sleep, 5]\n"))
	var container corev1.Container
	if err := s.Objects[0].Root.Decode(&container, "name", "stdin"); err != nil || container.Name != "a" || !container.Stdin {
		t.Errorf("got %+v, %+v", container, err)
	}
	err := s.Objects[0].Root.Decode(&container, "command")
	if want := "command holds a number where Kubernetes takes text (put it in quotes)"; err == nil || err.Line != 5 || err.Cause != want {
		t.Errorf("got %+v, want line 5 and %q", err, want)
	}
}
