//go:build linux

package quiet

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"postlude.dev/postlude/internal/wire/plan"
)

func (a addresses) String() string {
	var all []string
	for local := range a {
		if local.Addr().IsValid() {
			all = append(all, local.String())
		} else {
			all = append(all, fmt.Sprint(local.Port()))
		}
	}
	slices.Sort(all)
	return fmt.Sprint(all)
}

func TestWhichPortsAreThePods(t *testing.T) {
	const ours, theirs = 1, 2
	at := func(local string, inode uint32) server { return server{netip.MustParseAddrPort(local), inode} }
	held := holdings{byInode: map[uint32][]int{ours: {7}}, hidden: []int{8}}
	node := servers{
		tcp: []server{at("[::]:80", ours), at("0.0.0.0:22", theirs), at("0.0.0.0:90", theirs)},
		udp: []server{at("0.0.0.0:443", ours), at("0.0.0.0:123", theirs), at("0.0.0.0:45000", ours)},
	}
	for name, tc := range map[string]struct {
		spec  plan.AwaitQuiet
		found servers
		want  string // The TCP ports, the UDP ports, and the readers.
	}{
		"all in the pod's network":            {plan.AwaitQuiet{}, node, "[22 80 90] [123 443] []"},
		"its own in the node's":               {plan.AwaitQuiet{HostNetwork: true}, node, "[80] [443] [7 8]"},
		"and those that the pod declares":     {plan.AwaitQuiet{HostNetwork: true, TCPPorts: []int32{90}, UDPPorts: []int32{45000}}, node, "[80 90] [443 45000] [7 8]"},
		"a port whose listener has gone":      {plan.AwaitQuiet{Port: 80}, servers{}, "[80] [] []"},
		"a named port of another container":   {plan.AwaitQuiet{HostNetwork: true, Port: 90}, servers{tcp: node.tcp[2:]}, "[90] [] []"},
		"a named port in the ephemeral range": {plan.AwaitQuiet{Port: 45000}, servers{udp: node.udp[2:]}, "[45000] [45000] [7 8]"},
		"a neighbour with the same number": {plan.AwaitQuiet{HostNetwork: true, Port: 53},
			servers{tcp: []server{at("169.254.20.10:53", ours), at("127.0.0.53:53", theirs)}, udp: []server{at("127.0.0.53:53", theirs)}}, "[169.254.20.10:53] [] []"},
	} {
		tc.found.udp = withoutClients(slices.Clone(tc.found.udp), tc.spec, portRange{32768, 60999})
		ports := choosePorts(tc.found, held, tc.spec)
		if got := fmt.Sprint(ports.tcp, ports.udp, ports.readers); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
