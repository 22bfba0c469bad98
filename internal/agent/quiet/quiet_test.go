//go:build linux

package quiet

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

func TestWhichConnectionsAreClients(t *testing.T) {
	type source struct {
		port  int32
		every time.Duration
	}
	probe := func(port int32, period time.Duration) []plan.Probe { return []plan.Probe{{Port: port, Period: period}} }
	for name, tc := range map[string]struct {
		probes  []plan.Probe
		sources []source
		calm    bool
	}{
		"a probe alone":                           {probe(80, time.Second), []source{{80, time.Second}}, true},
		"a probe that the table misses":           {probe(81, time.Second), []source{{anyPort, time.Second}}, true},
		"traffic to another port":                 {nil, []source{{81, interval}}, true},
		"a client as slow as the probe":           {probe(80, time.Second), []source{{80, time.Second}, {80, time.Second}}, false},
		"a client beside a rare probe":            {probe(80, time.Minute), []source{{80, time.Second}}, false},
		"a client beside a probe of another port": {probe(81, time.Second), []source{{80, time.Second}}, false},
		"clients that the table misses":           {probe(80, time.Second), []source{{anyPort, interval}}, false},
	} {
		classifier, calm := newClassifier(plan.AwaitQuiet{Port: 80, Period: 2500 * time.Millisecond, Probes: tc.probes}), false
		for now := interval; now < 10*time.Second; now += interval {
			for _, s := range tc.sources {
				switch {
				case now%s.every != 0:
				case s.port == anyPort:
					classifier.add(now, 1, nil)
				default:
					classifier.add(now, 1, []int32{s.port})
				}
			}
			calm = calm || classifier.isQuiet(now)
		}
		if calm != tc.calm {
			t.Errorf("%s: calm is %t, want %t", name, calm, tc.calm)
		}
	}
}

func TestAConnectionSeenBeforeItIsCountedCountsOnce(t *testing.T) {
	classifier := newClassifier(plan.AwaitQuiet{Port: 80})
	classifier.add(interval, 0, []int32{80})
	classifier.add(2*interval, 1, nil)
	if classifier.Clients != 1 {
		t.Errorf("counted %d clients", classifier.Clients)
	}
}

const snmp = "Tcp: RtoMin PassiveOpens\nTcp: 200 7\n"

func TestAwaitKeepsToPeriodMinAndMax(t *testing.T) {
	const idle, queued = "0: 00000000:0050 00000000:0000 0A 00000000:00000000", "0: 00000000:0050 00000000:0000 0A 00000000:00000002"
	for name, tc := range map[string]struct {
		table string
		min   time.Duration
		want  Traffic
		err   error
	}{
		"one period":                 {idle, 0, Traffic{Quiet: true, Waited: time.Second}, nil},
		"no less than min":           {idle, 3 * time.Second, Traffic{Quiet: true, Waited: 3 * time.Second}, nil},
		"no more than max":           {queued, 0, Traffic{Queued: 2, Waited: 5 * time.Second}, nil},
		"not at all for no listener": {"", 0, Traffic{Waited: interval}, ErrNoListener},
	} {
		synctest.Test(t, func(t *testing.T) {
			proc := fstest.MapFS{"net/snmp": {Data: []byte(snmp)}, "net/tcp": {Data: []byte(tc.table)}}
			got, err := Await(t.Context(), proc, plan.AwaitQuiet{Port: 80, Period: time.Second, Min: tc.min, Max: 5 * time.Second})
			if got != tc.want || !errors.Is(err, tc.err) {
				t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, tc.want, tc.err)
			}
		})
	}
}

func TestTheKernelShowsARealConnectionAndItsQueue(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := int32(listener.Addr().(*net.TCPAddr).Port)
	w := watcher{proc: os.DirFS("/proc"), classifier: newClassifier(plan.AwaitQuiet{Port: port})}
	if err := w.poll(0, true); err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for end := time.Now().Add(time.Minute); w.sockets.queued[port] != 1 || w.classifier.Clients == 0; {
		if err := w.poll(interval, true); err != nil || time.Now().After(end) {
			t.Fatalf("saw %d queued and %d clients: %v", w.sockets.queued[port], w.classifier.Clients, err)
		}
	}
}

func FuzzKernelTablesNeverYieldNonsense(f *testing.F) {
	f.Add(snmp + "0: 0100007F:1F90 0100007F:C350 01 00000000:00000000\n1: 00000000:1F90 00000000:0000 0A 00000000:FFFFFFFF")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseOpened(text) // It must not panic on anything.
		s, err := readSockets(fstest.MapFS{"net/tcp": {Data: []byte(text)}})
		if err != nil {
			t.Fatal(err)
		}
		for port, queued := range s.queued {
			if port < 0 || port > 65535 || queued < 0 {
				t.Errorf("port %d has %d queued", port, queued)
			}
		}
	})
}
