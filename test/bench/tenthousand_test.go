//go:build bench

package bench

import (
	"fmt"
	"testing"

	"postlude.dev/postlude/test/harness"
)

// This file sorts last, so that the cluster can clear its records and events away with no experiment under way.

var tenThousand = shared[lifetime]{run: func(t *testing.T) lifetime {
	e := harness.Exclusive(t)
	e.Sink()
	return liveAndDie(e, restartController(e), size(10000, 20))
}}

func TestMemory10k(t *testing.T) { reportMemory(t, []lifetime{tenThousand.get(t)}, 200) }

func TestDelete10k(t *testing.T) {
	small, plain, large := thousand.get(t), strangers.get(t), tenThousand.get(t)
	ratio := large.deletion.Seconds() / small.oursTook().Seconds()
	report(t, row{
		measure: fmt.Sprintf("Deleting %d such pods", large.pods),
		figure:  fmt.Sprintf("%s, %.1f times as long", seconds(large.deletion), ratio),
		plain:   fmt.Sprintf("%s, %.1f times", seconds(plain.deletion), plain.deletion.Seconds()/median(small.plain).Seconds()),
		target:  "at most 12 times as long", holds: ratio <= 12, note: tally(large.writes),
	})
}
