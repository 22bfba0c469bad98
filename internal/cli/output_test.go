package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

func TestStructuredOutputIsSafeAndLosesNothing(t *testing.T) {
	want := map[string][]string{"texts": {"a\u202eb", "it's\u2028b\u2029", "one\n\u2066two\n", "\x1b[2J\u009b\u0085\x7f\r", "a\tb\nc", `\u202e`, "yes", "1"}}
	for _, f := range []format{formatJSON, formatYAML} {
		streams, _, out, _ := genericiooptions.NewTestIOStreams()
		if err := newApp(streams).print(f, want); err != nil || strings.ContainsFunc(out.String(), needsEscape) {
			t.Errorf("%s: got %+q, %v", f, out, err)
		}
		var got map[string][]string
		if err := yaml.Unmarshal(out.Bytes(), &got); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%s: read back %+q, %v", f, got, err)
		}
	}
}
