//go:build linux

package quiet

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

// These tests share the machine's network, as a pod under hostNetwork does.

var self = Container{Proc: os.DirFS("/proc"), PIDs: func() []int { return []int{os.Getpid()} }}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func portOf(address net.Addr) uint16 { return netip.MustParseAddrPort(address.String()).Port() }

func eventually(t *testing.T, what string, holds func() (bool, any)) {
	t.Helper()
	for end := time.Now().Add(time.Minute); ; time.Sleep(10 * milli) {
		ok, seen := holds()
		if ok {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("waiting for %s: saw %+v", what, seen)
		}
	}
}

// watched starts a tally on the real kernel, and returns a way to wait for what it shows.
func watched(t *testing.T, tcp tcpSource, spec plan.AwaitQuiet) func(what string, holds func(Traffic) bool) {
	t.Cleanup(tcp.close)
	tally, started := newTally(spec, must(watch(tcp, self, spec))), time.Now().Add(-second)
	expect := func(what string, holds func(Traffic) bool) {
		t.Helper()
		eventually(t, what, func() (bool, any) {
			tally.Waited = time.Since(started)
			if err := tally.lookAtTCP(tcp); err != nil {
				t.Fatal(err)
			}
			return holds(tally.Traffic), tally.Traffic
		})
	}
	expect("the listener", func(got Traffic) bool { return got.listening })
	return expect
}

func TestTheKernelShowsConnectionsAndRequests(t *testing.T) {
	for name, tc := range map[string]struct{ listen, dial string }{
		"IPv4": {"127.0.0.1:0", "127.0.0.1"}, "IPv6": {"[::1]:0", "[::1]"}, "IPv4 to a dual-stack socket": {"[::]:0", "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			listener, neighbour := must(net.Listen("tcp", tc.listen)), must(net.Listen("tcp", tc.listen))
			defer listener.Close()
			defer neighbour.Close()
			dial := func(l net.Listener) net.Conn {
				return must(net.Dial("tcp", fmt.Sprint(tc.dial, ":", portOf(l.Addr()))))
			}
			visit := func(l net.Listener, times int) {
				for range times {
					client := dial(l)
					must(l.Accept()).Close()
					client.Close()
				}
			}
			expect := watched(t, must(openDiag()), plan.AwaitQuiet{Port: int32(portOf(listener.Addr())), Period: time.Hour, Connections: plan.ConnectionsIdle, HostNetwork: true})

			visit(neighbour, 1000) // These would overflow the queue of announcements.
			visit(listener, 5)
			expect("connections that came and went", func(got Traffic) bool { return got.Clients == 5 && !got.MoreClients && got.Open == 0 })

			client := dial(listener)
			defer client.Close()
			expect("a queued connection", func(got Traffic) bool { return got.Clients == 6 && got.Queued == 1 && got.LastRequest == 0 })
			server := must(listener.Accept())
			must(client.Write([]byte("request")))
			expect("a request", func(got Traffic) bool { return got.Queued == 0 && got.InUse == 1 && got.LastRequest > 0 })
			server.Close()
			expect("it to close", func(got Traffic) bool { return got.Open == 0 && got.Clients == 6 })

			visit(listener, 1000)
			expect("a flood", func(got Traffic) bool { return got.MoreClients || got.Clients == 1006 })
		})
	}
}

func TestTheTablesInProcStandInForDiagnostics(t *testing.T) {
	listener := must(net.Listen("tcp", "[::1]:0"))
	defer listener.Close()
	expect := watched(t, &procSource{proc: self.Proc}, plan.AwaitQuiet{Port: int32(portOf(listener.Addr())), Connections: plan.ConnectionsIdle})
	defer must(net.Dial("tcp", listener.Addr().String())).Close()
	expect("a queued connection", func(got Traffic) bool { return got.Clients > 0 && got.Queued == 1 && got.InUse == 1 })
}

func TestOnlyAContainersOwnListenersAreFoundOnTheNodesNetwork(t *testing.T) {
	own, neighbour := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	defer own.Close()
	defer neighbour.Close()
	file := must(own.(*net.TCPListener).File())
	defer file.Close()
	pid := sleeper(t, file)
	diag := must(openDiag())
	defer diag.close()
	ports := must(findPorts(diag, Container{Proc: self.Proc, PIDs: func() []int { return []int{pid} }}, plan.AwaitQuiet{HostNetwork: true}))
	if got, want := ports.tcp.numbers(), []uint16{portOf(own.Addr())}; !slices.Equal(got, want) {
		t.Errorf("found %v, want %v", got, want)
	}
}

// sleeper starts a process that holds the files and does nothing.
func sleeper(t *testing.T, files ...*os.File) int {
	cmd := exec.CommandContext(t.Context(), "sleep", "1h")
	cmd.ExtraFiles = files
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context kills it.
	return cmd.Process.Pid
}

func TestTheKernelShowsDatagrams(t *testing.T) {
	for name, tc := range map[string]struct{ listen, dial string }{
		"IPv4": {"127.0.0.1:0", "127.0.0.1"}, "IPv6": {"[::1]:0", "[::1]"}, "IPv4 to a dual-stack socket": {"[::]:0", "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			server := must(net.ListenPacket("udp", tc.listen))
			defer server.Close()
			client := must(net.Dial("udp", fmt.Sprint(tc.dial, ":", portOf(server.LocalAddr()))))
			defer client.Close()
			spec := plan.AwaitQuiet{Port: int32(portOf(server.LocalAddr())), Connections: plan.ConnectionsIdle}
			w := watchUDP(self.Proc, must(findPorts(&procSource{proc: self.Proc}, self, spec)))
			defer w.close()

			must(client.Write([]byte("query")))
			eventually(t, "an unread datagram", func() (bool, any) {
				found := must(w.look())
				return found.bound && found.unread > 0, found
			})
			eventually(t, "one that was read", func() (bool, any) {
				must(client.Write([]byte("query")))
				if _, _, err := server.ReadFrom(make([]byte, 8)); err != nil {
					t.Fatal(err)
				}
				found := must(w.look())
				return found.count > 0, found
			})
		})
	}
}

// udpWithCounter returns a way to look after the namespace's count of datagrams has grown by some.
func udpWithCounter(t *testing.T, readers ...int) func(more int) datagrams {
	proc, count := fstest.MapFS{"net/udp": {}}, 0
	w := watchUDP(proc, servedPorts{udp: addresses{onAnyAddress(8125): true}, readers: readers})
	t.Cleanup(w.close)
	look := func(more int) datagrams {
		count += more
		proc["net/snmp"] = &fstest.MapFile{Data: fmt.Appendf(nil, "Udp: InDatagrams\nUdp: %d\n", count)}
		return must(w.look())
	}
	look(0)
	return look
}

func TestDatagramsAreNotClientsWhileTheServerSleeps(t *testing.T) {
	look := udpWithCounter(t, sleeper(t))
	eventually(t, "datagrams to be left out", func() (bool, any) {
		found := look(1000)
		return found.count == 0, found
	})
}

func TestAnswersToLookupsAreNotClients(t *testing.T) {
	look := udpWithCounter(t)
	eventually(t, "an answer to be left out", func() (bool, any) {
		must(net.Dial("udp", "127.0.0.1:53")).Close() // This sends nothing.
		found := look(1000)
		return 0 < found.count && found.count < 1000, found
	})
}

func FuzzWhatTheKernelSaysNeverYieldsNonsense(f *testing.F) {
	f.Add([]byte("Tcp: RtoMin PassiveOpens\nTcp: 200 7\n 0: 0100007F:1F90 0100007F:C350 01 00000000:FFFFFFF 00:00000000 00000000 0 0 12"))
	f.Add(slices.Concat([]byte{96, 0, 0, 0, 20}, make([]byte, 83), []byte{8, 0, 2, 0, 0, 0, 0, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		check := func(s socket) {
			if !s.local.IsValid() || s.silent < 0 {
				t.Errorf("got %+v", s)
			}
		}
		// Errors are fine, and panics are not.
		proc := fstest.MapFS{"net/tcp": {Data: data}, "net/snmp": {Data: data}, "net/snmp6": {Data: data}}
		_, _ = parseMessages(data, check)
		_, _ = readDatagrams(proc)
		_ = readSockets(proc, "tcp", check)
	})
}
