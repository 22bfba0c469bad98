//go:build linux

// Package quiet waits until clients have stopped opening connections to a port.
//
// The kernel counts every connection, but not by port; its socket table has
// the ports, but misses a connection that came and went between two polls. So
// a connection is a client's unless the table or a probe's rate explains it.
package quiet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

const (
	interval = 100 * time.Millisecond
	// anyPort stands for the port of a connection that was only counted.
	anyPort = -1
)

// ErrNoListener means that there is nothing to wait for.
var ErrNoListener = errors.New("nothing listens on the port")

// Traffic is what was seen during a wait.
type Traffic struct {
	// Quiet is false if the wait reached its max.
	Quiet bool
	// Clients counts their connections, and LastClient is how far into the wait the last came.
	Clients    int
	LastClient time.Duration
	// Queued is how many connections were waiting to be accepted at the end.
	Queued int
	Waited time.Duration
}

// Await watches the network namespace that proc shows.
func Await(ctx context.Context, proc fs.FS, spec plan.AwaitQuiet) (Traffic, error) {
	w := watcher{proc: proc, classifier: newClassifier(spec)}
	if err := w.poll(0, true); err != nil {
		return Traffic{}, err
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for started := time.Now(); ; {
		select {
		case <-ctx.Done():
			return w.classifier.Traffic, ctx.Err()
		case <-ticker.C:
		}
		now := time.Since(started)
		if err := w.poll(now, w.classifier.isQuiet(now) || now >= spec.Max); err != nil {
			return w.classifier.Traffic, err
		}
		queued, listening := w.sockets.queued[spec.Port]
		traffic := &w.classifier.Traffic
		traffic.Waited, traffic.Queued, traffic.Quiet = now, queued, queued == 0 && w.classifier.isQuiet(now)
		switch {
		case !listening && now >= spec.Min:
			return *traffic, fmt.Errorf("%w %d", ErrNoListener, spec.Port)
		case traffic.Quiet, now >= spec.Max:
			return *traffic, nil
		}
	}
}

type watcher struct {
	proc       fs.FS
	classifier *classifier
	opened     int64
	sockets    sockets
}

// poll reads the socket table only if the counter moved or the queue matters:
// the kernel walks the whole node's hash table for it.
func (w *watcher) poll(now time.Duration, needQueue bool) error {
	opened, err := readOpened(w.proc)
	if err != nil || (opened == w.opened && !needQueue) {
		return err
	}
	table, err := readSockets(w.proc)
	if err != nil {
		return err
	}
	if w.sockets.ports != nil {
		w.classifier.add(now, int(opened-w.opened), table.acceptedSince(w.sockets))
	}
	w.opened, w.sockets = opened, table
	return nil
}

// classifier sorts connections into clients' and others. Times count from the wait's start.
type classifier struct {
	Traffic
	spec plan.AwaitQuiet
	// due is when each probe may next explain a connection.
	due []time.Duration
	// ahead is how many connections the table has shown before the counter did.
	ahead int
}

func newClassifier(spec plan.AwaitQuiet) *classifier {
	return &classifier{spec: spec, due: make([]time.Duration, len(spec.Probes))}
}

// add takes the number of new connections, and the ports of those that were seen.
func (t *classifier) add(now time.Duration, opened int, seen []int32) {
	unseen := opened - t.ahead - len(seen)
	t.ahead = min(max(-unseen, 0), len(seen))
	for _, port := range slices.Concat(seen, slices.Repeat([]int32{anyPort}, max(unseen, 0))) {
		if !t.isProbe(now, port) && (port == t.spec.Port || port == anyPort) {
			t.Clients++
			t.LastClient = now
		}
	}
}

// isProbe lets each probe explain one connection a period. Its address cannot
// be used: the kubelet shares that with NodePort clients.
func (t *classifier) isProbe(now time.Duration, port int32) bool {
	for i, probe := range t.spec.Probes {
		if (port == anyPort || port == probe.Port) && now >= t.due[i] {
			t.due[i] = now + probe.Period*3/4 // A probe that ran late is followed sooner by the next.
			return true
		}
	}
	return false
}

func (t *classifier) isQuiet(now time.Duration) bool {
	return now >= t.spec.Min && now-t.LastClient >= t.spec.Period
}
