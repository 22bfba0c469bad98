//go:build linux

package step

import (
	"context"
	"fmt"
	"strings"

	"postlude.dev/postlude/internal/agent/quiet"
	"postlude.dev/postlude/internal/wire/plan"
)

func (r Runner) awaitQuiet(ctx context.Context, spec plan.AwaitQuiet, result *plan.Result) error {
	if spec.Port == 0 && spec.PortName != "" {
		return noSuchPort(spec.PortName)
	}
	traffic, err := quiet.Await(ctx, quiet.Container{Proc: r.Container.Proc, PIDs: r.applicationPIDs}, spec)
	if err != nil {
		return err
	}
	if traffic.Verdict == quiet.Busy && traffic.Waited < spec.Max {
		result.Message = trafficSeen(spec, traffic)
		return ctx.Err()
	}
	result.Outcome, result.Message = quietResult(spec, traffic)
	return nil
}

// applicationPIDs is empty if the processes cannot be listed. The wait then goes by the pod's declared ports.
func (r Runner) applicationPIDs() []int {
	table, _ := r.Container.Scan()
	var pids []int
	for _, p := range table.All {
		pids = append(pids, p.PID)
	}
	return pids
}

func quietResult(spec plan.AwaitQuiet, t quiet.Traffic) (plan.Outcome, string) {
	ports, seen := portsWere(spec, t), trafficSeen(spec, t)
	switch {
	case t.Verdict == quiet.Quiet:
		return plan.Succeeded, fmt.Sprintf("%s quiet after %s (%s)", ports, rounded(t.Waited), seen)
	case t.Verdict == quiet.OnlyOld:
		return plan.Succeeded, fmt.Sprintf("%s used only on old connections after %s, and those are left to the stop signal (%s)", ports, rounded(t.Waited), seen)
	case t.Verdict == quiet.Busy:
		return plan.TimedOut, fmt.Sprintf("%s %s of %s (%s); raise max, or find which clients stay", ports, plan.NotQuietWithinMax, spec.Max, seen)
	case spec.Port != 0:
		return plan.Skipped, fmt.Sprintf("nothing listens on the port %d", spec.Port)
	case spec.HostNetwork:
		return plan.Skipped, "nothing listens on a port that the pod declares or that this container is seen to hold"
	}
	return plan.Skipped, "nothing listens on any port"
}

// portsWere begins a sentence: "port 80 was", or "ports 80, 53/UDP were".
func portsWere(spec plan.AwaitQuiet, t quiet.Traffic) string {
	const most = 8
	if spec.Port != 0 {
		return fmt.Sprintf("port %d was", spec.Port)
	}
	var names []string
	for _, port := range t.TCPPorts[:min(len(t.TCPPorts), most)] {
		names = append(names, fmt.Sprint(port))
	}
	for _, port := range t.UDPPorts[:min(len(t.UDPPorts), most)] {
		names = append(names, fmt.Sprintf("%d/UDP", port))
	}
	if len(names) == 1 {
		return "port " + names[0] + " was"
	}
	list := strings.Join(names, ", ")
	if rest := len(t.TCPPorts) + len(t.UDPPorts) - len(names); rest > 0 {
		list += fmt.Sprintf(" and %d more", rest)
	}
	return "ports " + list + " were"
}

// trafficSeen says what came in during the wait, and then what remained.
func trafficSeen(spec plan.AwaitQuiet, t quiet.Traffic) string {
	var parts []string
	add := func(format string, args ...any) { parts = append(parts, fmt.Sprintf(format, args...)) }
	switch {
	case t.MoreClients:
		add("new connections: at least %d, the last after %s", t.Clients, rounded(t.LastClient))
	case t.Clients > 0:
		add("new connections: %d, the last after %s", t.Clients, rounded(t.LastClient))
	default:
		add("no new connection")
	}
	if t.LastRequest > 0 {
		add("requests on open connections until %s", rounded(t.LastRequest))
	}
	switch {
	case t.Datagrams > 0 && spec.HostNetwork:
		add("datagrams: %d, the last after %s, which may include the node's", t.Datagrams, rounded(t.LastDatagram))
	case t.Datagrams > 0:
		add("datagrams: %d, the last after %s", t.Datagrams, rounded(t.LastDatagram))
	}
	switch {
	case t.Open == 0:
		add("none left open")
	case t.Coarse:
		add("still open: %d", t.Open)
	default:
		add("still open: %d, of which %d in use", t.Open, t.InUse)
	}
	if t.Queued > 0 {
		add("not yet accepted: %d", t.Queued)
	}
	if t.Unread {
		add("datagrams wait to be read")
	}
	if t.Coarse {
		add("without sock_diag, new connections to any port count, and open ones never look idle")
	}
	return strings.Join(parts, "; ")
}
