//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/test/harness"
)

// bystander is what the controller did while 10,000 plain pods came and went, and 10 of its own stood still.
type bystander struct {
	pods                    int
	deletion, watched       time.Duration
	emptyMemory, fullMemory float64
	writes                  []write
}

var strangers = shared[bystander]{run: func(t *testing.T) (b bystander) {
	e := harness.Exclusive(t)
	c, log := restartController(e), followAudit(e)
	e.Policy("p", httpCleanup+"containers: [{name: app}]")
	own := fleet{e, "p", 10}
	own.create()
	if len(log.oursUntilQuiet()) == 0 {
		t.Fatalf("the audit log lacks the writes of %s", controllerUser)
	}

	started := time.Now()
	plain := fleet{e, noPolicy, size(10000, 20)}
	b.pods, b.emptyMemory = plain.size, c.memory()
	plain.create()
	b.fullMemory = c.memory()
	b.deletion = plain.remove(own.size)
	// The controller's slowest periodic work comes round once a minute.
	time.Sleep(time.Duration(size(65, 1))*time.Second - time.Since(started))
	b.watched = time.Since(started)
	b.writes = where(ours(log.next()), func(w write) bool { return !sweepsLeftovers(w) && !rotatesPaths(w) })

	e.Policy("p", "") // There is no sink for the cleanup.
	own.remove(0)
	purge(e)
	return b
}}

// sweepsLeftovers recognises the removal of what the controller stored for the policies and pods of earlier tests.
func sweepsLeftovers(w write) bool {
	return strings.HasPrefix(w.Verb, "delete") && w.Object.Namespace == harness.SystemNamespace &&
		(w.Object.Resource == "controllerrevisions" || w.Object.Resource == "configmaps")
}

// rotatesPaths recognises the new webhook paths that follow the restart with which the measurement begins.
func rotatesPaths(w write) bool { return strings.HasSuffix(w.Object.Resource, "webhookconfigurations") }

func TestWritesWhenIdle(t *testing.T) {
	b := strangers.get(t)
	report(t, row{
		measure: "Our API writes while nothing happens",
		figure:  fmt.Sprintf("%d in %.0f s", len(b.writes), b.watched.Seconds()),
		target:  "none but the lease", holds: len(b.writes) == 0, note: tally(b.writes),
	})
}

func TestMemoryNotOurs(t *testing.T) {
	const flat = 5 * mib // The heap swings by about this much between collections.
	b := strangers.get(t)
	report(t, row{
		measure: fmt.Sprintf("Memory with %d pods that are not ours", b.pods),
		figure:  fmt.Sprintf("%s, from %s", mebibytes(b.fullMemory), mebibytes(b.emptyMemory)),
		target:  "at most 40 MiB, and flat within 5", holds: b.fullMemory <= 40*mib && b.fullMemory-b.emptyMemory <= flat,
	})
}
