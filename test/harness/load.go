package harness

import (
	"encoding/json"
	"fmt"
	"time"

	"postlude.dev/postlude/test/load"
)

// Load is a pod that sends steady requests.
type Load struct {
	env *Env
	pod string
}

// Load starts a pod named "load" that opens a connection for each request, and waits until url has answered it.
func (e *Env) Load(url string) *Load {
	e.T.Helper()
	return e.startLoad(fmt.Sprintf("load, %q", url))
}

// KeepAliveLoad is like Load, with clients that use each connection for the given time.
func (e *Env) KeepAliveLoad(url string, lifetime time.Duration) *Load {
	e.T.Helper()
	return e.startLoad(fmt.Sprintf("keep-alive, %q, %s", url, lifetime))
}

func (e *Env) startLoad(args string) *Load {
	e.T.Helper()
	e.Applyf(`
apiVersion: v1
kind: Pod
metadata: {name: load}
spec:
  containers: [{name: load, image: %q, command: [/probe, %s]}]
`, ImageProbe, args)
	return e.LoadIn("load")
}

// LoadIn waits until the `probe load` in a pod of the test's own has been answered.
func (e *Env) LoadIn(pod string) *Load {
	e.T.Helper()
	e.AwaitPod(pod)
	l := &Load{env: e, pod: pod}
	l.AwaitMore(1)
	return l
}

// AwaitMore waits until this many further requests have been answered.
func (l *Load) AwaitMore(answers int) {
	l.env.T.Helper()
	want := l.Counts().Answered + answers
	l.env.Eventually(fmt.Sprintf("%d more answers to the load", answers), func() error {
		if counts := l.Counts(); counts.Answered < want {
			return fmt.Errorf("it has %+v", counts)
		}
		return nil
	})
}

// Counts says how the requests so far have ended.
func (l *Load) Counts() load.Counts { return l.get("/") }

// Stop ends the load, and says how all of its requests ended.
func (l *Load) Stop() load.Counts { return l.get(load.StopPath) }

func (l *Load) get(path string) (counts load.Counts) {
	l.env.T.Helper()
	l.env.Eventually("the load's counts", func() error {
		body, err := l.env.Clientset.CoreV1().Pods(l.env.Namespace).ProxyGet("http", l.pod, load.Port, path, nil).DoRaw(l.env.Ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &counts)
	})
	return counts
}
