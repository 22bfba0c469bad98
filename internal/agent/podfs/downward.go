//go:build linux

package podfs

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"postlude.dev/postlude/internal/wire/plan"
)

// Projected returns a file of the projected volume, or "" if it cannot be read.
func (f Files) Projected(name string) string {
	data, err := os.ReadFile(filepath.Join(f.PodDir, name))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// Stamp returns the pod's stamp, however old.
func (f Files) Stamp() (stamp plan.Stamp, found bool) {
	stamp, err := plan.DecodeStamp(f.Projected(plan.FileStamp), f.Projected(plan.FileUID))
	return stamp, err == nil
}

// ParseMap reads labels or annotations as the downward API writes them: one
// key="value" a line, quoted as in Go. It ignores other lines.
func ParseMap(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.SplitSeq(text, "\n") {
		key, quoted, _ := strings.Cut(line, "=")
		if value, err := strconv.Unquote(quoted); err == nil {
			values[key] = value
		}
	}
	return values
}
