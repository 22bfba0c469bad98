//go:build linux

package quiet

import (
	"net/netip"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

// probe explains one connection in each of its periods. The kubelet's address cannot
// be used instead: it differs between network plugins, and NodePort clients share it.
type probe struct {
	plan.Probe
	// due is when it may explain the next connection.
	due time.Duration
	// id and peer are those of the last one.
	id   uint32
	peer netip.Addr
	// doubted is set once that peer has connected again too soon for a probe.
	doubted bool
}

// fits reports whether the probe could have made the connection.
func (p *probe) fits(s socket) bool {
	switch {
	case !s.local.IsValid():
		return true
	case p.Port == 0:
		return s.isInternal()
	}
	return int32(s.local.Port()) == p.Port && (!p.ConnectOnly || !s.hasData)
}

func (p *probe) explain(now time.Duration, s socket) {
	// A probe that ran late is followed sooner by the next.
	p.due, p.id, p.peer, p.doubted = now+p.Period*3/4, s.id, s.peer.Addr(), false
}

type probes []probe

// explain reports whether a new connection is taken for a probe's. If that is because an earlier
// one turns out to have been a client's, it reports that too. Without such a correction a client
// would use up the probe's turn, and the real probe would restart the period after the client had left.
func (all probes) explain(now time.Duration, s socket) (explained, corrected bool) {
	for i := range all {
		if p := &all[i]; p.fits(s) && now >= p.due {
			p.explain(now, s)
			return true, false
		}
	}
	for i := range all {
		switch p := &all[i]; {
		case !p.fits(s):
		case p.peer == s.peer.Addr():
			p.doubted = true
		case p.doubted:
			p.explain(now, s)
			return true, true
		}
	}
	return false, false
}

// made reports whether a connection is the last that a probe has explained.
func (all probes) made(s socket) bool {
	for _, p := range all {
		if p.id == s.id {
			return true
		}
	}
	return false
}
