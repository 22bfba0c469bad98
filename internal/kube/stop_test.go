package kube

import (
	"testing"
	"time"
)

func TestStopped(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	soon, past := now.Add(time.Second), now.Add(-time.Second)
	for name, c := range map[string]struct {
		stop Stop
		want bool
	}{
		"a pod on a working node is waited for":      {Stop{GiveUpUnreachable: true}, false},
		"until it has exited":                        {Stop{Exited: true, ForcedUntil: soon, IgnoreNodeUntil: soon}, true},
		"a force-deleted pod has its grace period":   {Stop{ForcedUntil: soon}, false},
		"and no longer":                              {Stop{ForcedUntil: now}, true},
		"a lost node ends the wait":                  {Stop{Node: NodeLost, ForcedUntil: soon}, true},
		"an unreachable one does not":                {Stop{Node: NodeUnreachable}, false},
		"unless the caller gives it up":              {Stop{Node: NodeUnreachable, GiveUpUnreachable: true}, true},
		"the caller can wait in spite of the node":   {Stop{Node: NodeLost, IgnoreNodeUntil: now}, false},
		"and the node counts once that time is past": {Stop{Node: NodeLost, IgnoreNodeUntil: past}, true},
	} {
		if c.stop.Now = now; Stopped(c.stop) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
