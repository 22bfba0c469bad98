//go:build linux

package quiet

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

const (
	second, milli = time.Second, time.Millisecond
	longAgo       = -time.Minute
	never         = time.Hour

	podIP, kubeletIP, clientIP = "10.0.0.5", "10.0.0.1", "10.0.1.9"
)

// connection is one that a script plays. Times count from the wait's start.
type connection struct {
	local, peer    string // Left out, the pod's port 80 and the client.
	opened, closed time.Duration
	// every is the time between its requests, of which the first comes at once.
	every  time.Duration
	noData bool
}

// repeated is a short connection at each interval.
func repeated(c connection, from, every, until time.Duration) []connection {
	var all []connection
	for c.opened = from; c.opened < until; c.opened += every {
		c.closed = c.opened + milli
		all = append(all, c)
	}
	return all
}

// script is a tcpSource on the test's clock.
type script struct {
	connections []connection
	queued      int
	noListener  bool
	overflowing bool

	started   time.Time
	announced time.Duration
}

func (s *script) socket(i int, now time.Duration) socket {
	c := s.connections[i]
	return socket{
		id: uint32(i + 1), state: stateEstablished, hasData: !c.noData, silent: (now - c.opened) % cmp.Or(c.every, never),
		local: netip.MustParseAddrPort(cmp.Or(c.local, podIP+":80")), peer: netip.MustParseAddrPort(cmp.Or(c.peer, clientIP) + ":40000"),
	}
}

func (s *script) watch([]uint16) error { return nil }

func (s *script) close() {}

func (s *script) list(_ states, visit func(socket)) error {
	if !s.noListener {
		visit(socket{state: stateListen, local: netip.MustParseAddrPort("0.0.0.0:80"), queued: s.queued})
	}
	now := time.Since(s.started)
	for i, c := range s.connections {
		if c.opened <= now && now < c.closed {
			visit(s.socket(i, now))
		}
	}
	return nil
}

func (s *script) closed(visit func(socket)) (bool, error) {
	now := time.Since(s.started)
	for i, c := range s.connections {
		if s.announced < c.closed && c.closed <= now {
			last := s.socket(i, c.closed)
			last.silent += now - c.closed
			visit(last)
		}
	}
	s.announced = now
	return s.overflowing, nil
}

func TestWhenAWaitEnds(t *testing.T) {
	type spec = plan.AwaitQuiet
	const closed, ignore = plan.ConnectionsClosed, plan.ConnectionsIgnore
	var (
		httpProbe = []plan.Probe{{Port: 80, Period: second}}
		kubelet   = repeated(connection{peer: kubeletIP}, 450*milli, second, time.Minute)
		steady    = repeated(connection{}, 50*milli, 200*milli, time.Minute)
		inUse     = []connection{{opened: longAgo, closed: never, every: 200 * milli}}
		idle      = []connection{{opened: longAgo, closed: never}}
		local     = repeated(connection{local: "127.0.0.1:80", peer: "127.0.0.1"}, 450*milli, 900*milli, time.Minute)
	)
	for name, tc := range map[string]struct {
		spec spec
		script
		datagramsUntil, timeout time.Duration

		verdict             Verdict
		after               time.Duration
		clients, open, used int
	}{
		"one period with no client":                 {verdict: Quiet, after: second},
		"no less than min":                          {spec: spec{Min: 3 * second}, verdict: Quiet, after: 3 * second},
		"a short period outlasts kube-proxy's sync": {spec: spec{Period: 200 * milli}, verdict: Quiet, after: second},
		"unless the time runs out":                  {spec: spec{Period: 200 * milli}, timeout: 550 * milli, verdict: Quiet, after: 550 * milli},
		"a short period after the last client": {
			spec: spec{Period: 250 * milli}, script: script{connections: steady[:10]}, verdict: Quiet, after: 2100 * milli, clients: 10},
		"a period after the last client": {
			script: script{connections: steady[:10]}, verdict: Quiet, after: 2850 * milli, clients: 10},
		"clients that keep coming":   {script: script{connections: steady}, verdict: Busy, after: 10 * second, clients: 50},
		"too many clients to count":  {script: script{overflowing: true}, verdict: Busy, after: 10 * second},
		"a queue that is not taken":  {script: script{queued: 2}, verdict: Busy, after: 10 * second},
		"nothing listens":            {script: script{noListener: true}, verdict: NothingServed},
		"nothing listens, after min": {spec: spec{Min: second}, script: script{noListener: true}, verdict: NothingServed, after: second},
		"clients of another port": {
			script: script{connections: repeated(connection{local: podIP + ":81"}, 0, 50*milli, time.Minute)}, verdict: Quiet, after: second},
		"a long connection counts once": {
			spec: spec{Connections: ignore}, script: script{connections: []connection{{opened: 50 * milli, closed: 650 * milli}}},
			verdict: Quiet, after: 1050 * milli, clients: 1},

		"requests on an open connection": {
			script: script{connections: []connection{{opened: longAgo, closed: 4100 * milli, every: 200 * milli}}}, verdict: Quiet, after: 5 * second},
		"a client that pauses for longer than the period": {
			script: script{connections: []connection{{opened: -500 * milli, closed: 5 * second, every: 2 * second}}}, verdict: Quiet, after: 5 * second},
		"a connection that falls idle": {
			script: script{connections: []connection{{opened: -second, closed: never}}}, verdict: Quiet, after: 2 * second, open: 1},
		"a connection that has long been idle": {script: script{connections: idle}, verdict: Quiet, after: second, open: 1},
		"only old connections at max":          {script: script{connections: inUse}, verdict: OnlyOld, after: 10 * second, open: 1, used: 1},
		"only old connections at the timeout": {
			script: script{connections: inUse}, timeout: 4050 * milli, verdict: OnlyOld, after: 4050 * milli, open: 1, used: 1},
		"a timeout before min": {spec: spec{Min: 5 * second}, timeout: 4050 * milli, verdict: Busy, after: 4050 * milli},
		"old and new connections at max": {
			script: script{connections: slices.Concat(inUse, steady)}, verdict: Busy, after: 10 * second, clients: 50, open: 1, used: 1},
		"Ignore leaves open connections out": {
			spec: spec{Connections: ignore}, script: script{connections: inUse}, verdict: Quiet, after: second, open: 1, used: 1},
		"Closed waits for an idle connection": {
			spec: spec{Connections: closed}, script: script{connections: []connection{{opened: longAgo, closed: 6 * second}}}, verdict: Quiet, after: 6 * second},
		"Closed with one open at max": {spec: spec{Connections: closed}, script: script{connections: idle}, verdict: Busy, after: 10 * second, open: 1},
		"Closed after the listener has gone": {
			spec: spec{Connections: closed}, script: script{noListener: true, connections: []connection{{opened: longAgo, closed: 6 * second}}},
			verdict: Quiet, after: 6 * second},

		"datagrams":                  {datagramsUntil: 2 * second, verdict: Quiet, after: 3 * second},
		"datagrams that keep coming": {datagramsUntil: never, verdict: Busy, after: 10 * second},

		"a probe alone": {spec: spec{Probes: httpProbe, Min: 5 * second}, script: script{connections: kubelet}, verdict: Quiet, after: 5 * second},
		"a probe that is seen open": {
			spec: spec{Probes: httpProbe}, script: script{connections: []connection{{peer: kubeletIP, opened: 350 * milli, closed: 650 * milli}}},
			verdict: Quiet, after: second},
		"a probe just after the last client": {
			spec: spec{Probes: httpProbe}, script: script{connections: slices.Concat(steady[:2], kubelet)}, verdict: Quiet, after: 1250 * milli, clients: 2},
		"a client from the kubelet's address": {
			spec:    spec{Probes: httpProbe},
			script:  script{connections: slices.Concat(kubelet, repeated(connection{peer: kubeletIP}, 750*milli, second, time.Minute))},
			verdict: Busy, after: 10 * second, clients: 10},
		"a client beside a rare probe": {
			spec: spec{Probes: []plan.Probe{{Port: 80, Period: time.Minute}}}, script: script{connections: steady}, verdict: Busy, after: 10 * second, clients: 49},
		"a probe of another port": {
			spec: spec{Probes: []plan.Probe{{Port: 81, Period: second}}}, script: script{connections: steady[:1]}, verdict: Quiet, after: 1050 * milli, clients: 1},
		"a request is no tcpSocket probe": {
			spec:    spec{Probes: []plan.Probe{{Port: 80, Period: second, ConnectOnly: true}}},
			script:  script{connections: slices.Concat(steady[:1], repeated(connection{peer: kubeletIP, noData: true}, 450*milli, second, time.Minute))},
			verdict: Quiet, after: 1050 * milli, clients: 1},
		"an exec probe that connects": {spec: spec{Probes: []plan.Probe{{Period: second}}}, script: script{connections: local}, verdict: Quiet, after: second},
		"an exec probe is no client from outside": {
			spec: spec{Probes: []plan.Probe{{Period: second}}}, script: script{connections: steady[:1]}, verdict: Quiet, after: 1050 * milli, clients: 1},

		"a client in the pod": {script: script{connections: local}, verdict: Busy, after: 10 * second, clients: 11},
		"the pod's way out through a mesh": {
			script: script{connections: repeated(connection{local: "127.0.0.1:80", peer: podIP}, 0, 50*milli, time.Minute)}, verdict: Quiet, after: second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(tc.timeout, never))
				defer cancel()
				tc.spec.Period, tc.spec.Max, tc.spec.Connections = cmp.Or(tc.spec.Period, second), 10*second, cmp.Or(tc.spec.Connections, plan.ConnectionsIdle)
				tc.started = time.Now()
				tally := newTally(tc.spec, servedPorts{tcp: addresses{onAnyAddress(80): true}})
				got, err := await(ctx, tally, func() error {
					err := tally.lookAtTCP(&tc.script)
					if 0 < tally.Waited && tally.Waited <= tc.datagramsUntil {
						tally.addDatagrams(datagrams{count: 1, bound: true})
					}
					return err
				})
				if err != nil || got.Verdict != tc.verdict || got.Waited != tc.after || got.Clients != tc.clients || got.Open != tc.open || got.InUse != tc.used {
					t.Errorf("got %+v, %v; want verdict %d after %s, with %d clients, %d open and %d in use", got, err, tc.verdict, tc.after, tc.clients, tc.open, tc.used)
				}
			})
		})
	}
}
