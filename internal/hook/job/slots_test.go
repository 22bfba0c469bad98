package job

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"postlude.dev/postlude/internal/hook/driver"
)

func TestSlotsAreSharedFairlyBetweenNamespaces(t *testing.T) {
	s := newSlots(4)
	var granted []string
	run := func(name string) driver.RunKey { return driver.RunKey{Subject: types.UID(name)} }
	for _, namespace := range []string{"a", "b", "c"} {
		for i := range 4 {
			name := fmt.Sprint(namespace, i)
			grant := func() { granted = append(granted, name) }
			if s.request(namespace, run(name), driver.ActionKey{}, grant, time.Time{}) {
				grant()
			}
		}
	}
	s.release(run("b1"), driver.ActionKey{}) // It leaves the queue, and frees nothing.
	s.release(run("a0"), driver.ActionKey{}) // The last slot stays free for a newcomer.
	s.release(run("a1"), driver.ActionKey{})
	s.release(run("b0"), driver.ActionKey{})
	if want := []string{"a0", "a1", "b0", "c0", "a2", "b2"}; !slices.Equal(granted, want) {
		t.Errorf("slots went to %v, want %v", granted, want)
	}
}
