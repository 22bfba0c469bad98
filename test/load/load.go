// Package load has steady clients for tests. They never retry, so that every lost request shows.
package load

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync"
	"time"
)

const (
	// Port is where a generator answers with its Counts, as JSON.
	Port = "8099"
	// Address is what a generator listens on.
	Address = ":" + Port
	// StopPath first ends the load, and waits for the requests in flight.
	StopPath = "/stop"

	// interval gives 100 requests a second.
	interval = 10 * time.Millisecond
	timeout  = 15 * time.Second
)

// Counts is how the requests so far have ended.
type Counts struct {
	Answered  int    `json:"answered"`
	Lost      int    `json:"lost"`
	LastError string `json:"lastError,omitempty"`
}

// Generator sends the load, and is the handler that reports on it.
type Generator struct {
	stop     func()
	stopped  <-chan struct{}
	inFlight sync.WaitGroup

	mu     sync.Mutex
	counts Counts
}

func newGenerator() *Generator {
	stopped := make(chan struct{})
	return &Generator{stop: sync.OnceFunc(func() { close(stopped) }), stopped: stopped}
}

// Start begins to request url, each time on a new connection.
func Start(url string) *Generator {
	g := newGenerator()
	client := &http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	g.inFlight.Go(func() {
		for tick := time.Tick(interval); ; {
			select {
			case <-g.stopped:
				return
			case <-tick:
				g.inFlight.Go(func() { g.count(fetch(client, url)) })
			}
		}
	})
	return g
}

func fetch(client *http.Client, url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return consume(response)
}

func consume(response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", response.Request.URL, response.Status)
	}
	_, err := io.Copy(io.Discard, response.Body)
	return err
}

func (g *Generator) count(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		g.counts.Answered++
		return
	}
	g.counts.Lost++
	g.counts.LastError = err.Error()
}

func (g *Generator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == StopPath {
		g.stop()
		g.inFlight.Wait()
	}
	g.mu.Lock()
	counts := g.counts
	g.mu.Unlock()
	if err := json.NewEncoder(w).Encode(counts); err != nil {
		log.Printf("answering: %v", err)
	}
}
