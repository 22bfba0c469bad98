//go:build bench

package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"postlude.dev/postlude/internal/pod/stampstore"
	"postlude.dev/postlude/test/harness"
)

const controllerUser = "system:serviceaccount:" + harness.SystemNamespace + ":postlude"

// write is a request in the audit log, which has every write but those of leases.
type write struct {
	Verb   string                    `json:"verb"`
	User   struct{ Username string } `json:"user"`
	Object struct {
		Resource, Subresource, Namespace, Name string
	} `json:"objectRef"`
	Response struct{ Code int } `json:"responseStatus"`
	Received time.Time          `json:"requestReceivedTimestamp"`
	Answered time.Time          `json:"stageTimestamp"`
}

func (w write) refused() bool { return w.Response.Code >= 300 }

func (w write) storesStamp() bool {
	return w.Verb == "create" && w.Object.Resource == "configmaps" && strings.HasPrefix(w.Object.Name, stampstore.Name(""))
}

// forPod reports whether the write is one of those that each pod's end costs, whether or not it was refused.
// A policy's status is written at most every 2 s, and old stamps are deleted every 30 s, however many pods there are.
func (w write) forPod() bool {
	return w.storesStamp() || slices.Contains([]string{"pods", "terminations", "events"}, w.Object.Resource)
}

func (w write) String() string {
	text := w.Verb + " " + path.Join(w.Object.Resource, w.Object.Subresource)
	if w.refused() {
		text += fmt.Sprintf(" (refused, %d)", w.Response.Code)
	}
	return text
}

// audit follows the audit log of the throwaway cluster.
type audit struct {
	e      *harness.Env
	file   *os.File
	unread string
}

// followAudit begins at the present end of the log.
func followAudit(e *harness.Env) *audit {
	dir := cmp.Or(os.Getenv("POSTLUDE_CLUSTER_DIR"), "/var/tmp/postlude-cluster")
	file, err := os.Open(filepath.Join(dir, "log", "audit.jsonl"))
	e.Must(err)
	e.T.Cleanup(func() { _ = file.Close() })
	_, err = file.Seek(0, io.SeekEnd)
	e.Must(err)
	return &audit{e: e, file: file}
}

// next returns the writes since the last call.
func (a *audit) next() []write {
	added, err := io.ReadAll(a.file)
	a.e.Must(err)
	text := a.unread + string(added)
	end := strings.LastIndexByte(text, '\n') + 1
	a.unread = text[end:]
	var writes []write
	for line := range strings.Lines(text[:end]) {
		var w write
		a.e.Must(json.Unmarshal([]byte(line), &w))
		writes = append(writes, w)
	}
	return writes
}

// oursUntilQuiet returns the controller's writes since the last call, once it has stopped making them.
func (a *audit) oursUntilQuiet() []write {
	const quiet = 2500 * time.Millisecond // The controller gathers some changes for 2 s.
	var writes []write
	last := time.Now()
	a.e.Eventually("the controller to stop writing", func() error {
		if more := ours(a.next()); len(more) > 0 {
			writes, last = append(writes, more...), time.Now()
		}
		if time.Since(last) < quiet {
			return fmt.Errorf("it has made %d writes", len(writes))
		}
		return nil
	})
	return writes
}

func ours(writes []write) []write {
	return where(writes, func(w write) bool { return w.User.Username == controllerUser })
}

func where(writes []write, wanted func(write) bool) []write {
	return slices.DeleteFunc(slices.Clone(writes), func(w write) bool { return !wanted(w) })
}

// tally counts writes by kind, as in "2 create events, 1 patch pods".
func tally(writes []write) string {
	counts := map[string]int{}
	for _, w := range writes {
		counts[w.String()]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[kind], kind))
	}
	return strings.Join(parts, ", ")
}
