//go:build linux

package step

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"postlude.dev/postlude/internal/agent/procs"
	"postlude.dev/postlude/internal/agent/quiet"
	"postlude.dev/postlude/internal/wire/plan"
)

func TestAwaitQuietSaysWhatItSaw(t *testing.T) {
	const second = time.Second
	one, all := plan.AwaitQuiet{Port: 80, Max: 10 * second}, plan.AwaitQuiet{Max: 10 * second}
	for _, tc := range []struct {
		spec    plan.AwaitQuiet
		traffic quiet.Traffic
		want    string
	}{
		{one, quiet.Traffic{Verdict: quiet.Quiet, Waited: second}, "Succeeded: port 80 was quiet after 1s (no new connection; none left open)"},
		{all, quiet.Traffic{Verdict: quiet.Quiet, Waited: 4 * second, TCPPorts: []uint16{80}, UDPPorts: []uint16{53}, Clients: 3, LastClient: second,
			LastRequest: 2 * second, Datagrams: 7, LastDatagram: 3 * second, Remaining: quiet.Remaining{Open: 2}},
			"Succeeded: ports 80, 53/UDP were quiet after 4s (new connections: 3, the last after 1s; requests on open connections until 2s; " +
				"datagrams: 7, the last after 3s; still open: 2, of which 0 in use)"},
		{one, quiet.Traffic{Verdict: quiet.OnlyOld, Waited: 10 * second, LastRequest: 10 * second, Remaining: quiet.Remaining{Open: 5, InUse: 4}},
			"Succeeded: port 80 was used only on old connections after 10s, and those are left to the stop signal " +
				"(no new connection; requests on open connections until 10s; still open: 5, of which 4 in use)"},
		{one, quiet.Traffic{Verdict: quiet.Busy, Clients: 900, MoreClients: true, LastClient: 10 * second, Remaining: quiet.Remaining{Open: 2, InUse: 2, Queued: 2}},
			"TimedOut: port 80 was not quiet within its max of 10s (new connections: at least 900, the last after 10s; " +
				"still open: 2, of which 2 in use; not yet accepted: 2); raise max, or find which clients stay"},
		{one, quiet.Traffic{Verdict: quiet.NothingServed}, "Skipped: nothing listens on the port 80"},
		{all, quiet.Traffic{Verdict: quiet.NothingServed}, "Skipped: nothing listens on any port"},
	} {
		if outcome, message := quietResult(tc.spec, tc.traffic); string(outcome)+": "+message != tc.want {
			t.Errorf("got  %s: %s\nwant %s", outcome, message, tc.want)
		}
	}
}

func TestAwaitQuietOnAPortWithAnOpenConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()

	port, runner := int32(listener.Addr().(*net.TCPAddr).Port), Runner{Container: procs.Container{Proc: os.DirFS("/proc")}}
	for name, tc := range map[string]struct {
		spec    plan.AwaitQuiet
		timeout time.Duration
		outcome plan.Outcome
		says    string
	}{
		"a plan that names no connections ignores it": {plan.AwaitQuiet{Port: port}, time.Hour, plan.Succeeded, "was quiet"},
		"a timeout says what was left":                {plan.AwaitQuiet{Port: port, Connections: plan.ConnectionsClosed}, time.Millisecond, plan.TimedOut, "still open: 1"},
		"a name that matched nothing is not any port": {plan.AwaitQuiet{PortName: "web"}, time.Hour, plan.Failed, `no port is named "web"`},
	} {
		tc.spec.Period, tc.spec.Max = time.Millisecond, time.Hour
		now := time.Now()
		got := runner.Run(t.Context(), plan.Step{AwaitQuiet: &tc.spec}, plan.Result{StartedAt: now}, now.Add(tc.timeout))
		if got.Outcome != tc.outcome || !strings.Contains(got.Message, tc.says) {
			t.Errorf("%s: got %s: %s", name, got.Outcome, got.Message)
		}
	}
}
