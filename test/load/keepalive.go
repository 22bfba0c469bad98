package load

import (
	"bufio"
	"cmp"
	"net"
	"net/http"
	"time"
)

// StartKeepAlive begins to request url on connections that are each used for lifetime. Four
// clients send five requests a second, and four pause for longer than awaitQuiet's default period.
func StartKeepAlive(url string, lifetime time.Duration) *Generator {
	const stagger = 100 * time.Millisecond
	g := newGenerator()
	for i := range 4 {
		for _, pause := range []time.Duration{200 * time.Millisecond, 2 * time.Second} {
			g.inFlight.Go(func() {
				client := keepAliveClient{url: url, lifetime: lifetime}
				defer client.hangUp()
				for wait := time.Duration(i) * stagger; ; wait = pause {
					select {
					case <-g.stopped:
						return
					case <-time.After(wait):
						g.count(client.fetch())
					}
				}
			})
		}
	}
	return g
}

// keepAliveClient learns that the server has closed its connection only by losing a request, as
// simple clients do. An [http.Transport] would notice, or retry.
type keepAliveClient struct {
	url      string
	lifetime time.Duration

	conn    net.Conn
	renewAt time.Time
}

func (c *keepAliveClient) fetch() error {
	request, err := http.NewRequest(http.MethodGet, c.url, nil)
	if err != nil {
		return err
	}
	if time.Now().After(c.renewAt) {
		c.hangUp()
	}
	if c.conn == nil {
		if c.conn, err = net.DialTimeout("tcp", net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")), timeout); err != nil {
			return err
		}
		c.renewAt = time.Now().Add(c.lifetime)
	}
	reusable, err := exchange(c.conn, request)
	if err != nil || !reusable {
		c.hangUp()
	}
	return err
}

func exchange(conn net.Conn, request *http.Request) (reusable bool, err error) {
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return false, err
	}
	if err := request.Write(conn); err != nil {
		return false, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	return !response.Close, consume(response)
}

func (c *keepAliveClient) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}
