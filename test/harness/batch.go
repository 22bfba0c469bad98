package harness

import (
	"sync"
	"testing"
)

// Scenario is one test of a [Batch]. Each call of next returns once the batch's next fault has been made.
type Scenario func(e *Env, next func())

// Batch has the cluster to itself, and runs scenarios side by side, each in its own namespace, under shared faults.
// A fault is made when every scenario that is still running has called next:
//
//	harness.Batch(t, map[string]harness.Scenario{
//		"cleanup waits for the controller": func(e *harness.Env, next func()) {
//			// Set up.
//			next()
//			// The controller is down.
//			next()
//			// It is back.
//		},
//	}, (*harness.Env).StopController, (*harness.Env).StartController)
func Batch(t *testing.T, scenarios map[string]Scenario, faults ...func(*Env)) {
	t.Helper()
	e := Exclusive(t)
	gates := make([]*gate, len(faults))
	for i := range gates {
		gates[i] = &gate{opened: make(chan struct{})}
		gates[i].awaited.Add(len(scenarios))
	}
	var running sync.WaitGroup
	defer running.Wait()
	for name, scenario := range scenarios {
		// These are goroutines, since -parallel might not let all parallel subtests reach the first gate.
		running.Go(func() { play(t, name, scenario, gates) })
	}
	defer func() { // A fault that failed has ended this goroutine early.
		for _, g := range gates {
			g.open()
		}
	}()
	for i, fault := range faults {
		gates[i].awaited.Wait()
		fault(e)
		gates[i].made = true
		gates[i].open()
	}
}

// gate holds the scenarios until one fault has been made.
type gate struct {
	awaited sync.WaitGroup
	made    bool
	once    sync.Once
	opened  chan struct{}
}

func (g *gate) open() { g.once.Do(func() { close(g.opened) }) }

func play(t *testing.T, name string, scenario Scenario, ahead []*gate) {
	defer func() {
		for _, g := range ahead {
			g.awaited.Done()
		}
	}()
	t.Run(name, func(t *testing.T) {
		scenario(begin(t, false), func() {
			t.Helper()
			if len(ahead) == 0 {
				t.Fatal("next was called more often than the batch has faults")
			}
			g := ahead[0]
			ahead = ahead[1:]
			g.awaited.Done()
			<-g.opened
			if !g.made {
				t.Fatal("the batch's fault could not be made")
			}
		})
	})
}
