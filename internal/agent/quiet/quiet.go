//go:build linux

// Package quiet waits until clients have stopped using a pod's ports.
//
// It needs no privilege. For TCP, the kernel's socket diagnostics list each open
// connection with the age of its last data, and announce each one that closes,
// so none can come and go between two looks. UDP is only counted: see [udpWatcher].
package quiet

import (
	"context"
	"io/fs"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

const (
	interval = 100 * time.Millisecond
	// restFactor keeps looking to a fifth of a core where there are very many connections.
	restFactor = 4
)

// Container is where the wait runs.
type Container struct {
	// Proc is the /proc file system.
	Proc fs.FS
	// PIDs lists the application's processes. It is called at most once.
	PIDs func() []int
}

// Await watches the caller's network namespace. The end of ctx cuts the wait short as max does.
func Await(ctx context.Context, container Container, spec plan.AwaitQuiet) (Traffic, error) {
	var tcp tcpSource
	tcp, ports, err := watchByDiag(container, spec)
	coarse := err != nil
	if coarse { // As in gVisor, or where SELinux forbids it.
		tcp = &procSource{proc: container.Proc}
		if ports, err = watch(tcp, container, spec); err != nil {
			return Traffic{}, err
		}
	}
	defer tcp.close()
	udp := watchUDP(container.Proc, ports)
	defer udp.close()

	t := newTally(spec, ports)
	t.Coarse = coarse
	return await(ctx, t, func() error {
		if err := t.lookAtTCP(tcp); err != nil {
			return err
		}
		datagrams, err := udp.look()
		t.addDatagrams(datagrams)
		return err
	})
}

func watchByDiag(container Container, spec plan.AwaitQuiet) (*diagSource, servedPorts, error) {
	diag, err := openDiag()
	if err != nil {
		return nil, servedPorts{}, err
	}
	ports, err := watch(diag, container, spec)
	if err != nil {
		diag.close()
	}
	return diag, ports, err
}

// watch finds the ports that the wait is for, and has tcp watch them.
func watch(tcp tcpSource, container Container, spec plan.AwaitQuiet) (servedPorts, error) {
	ports, err := findPorts(tcp, container, spec)
	if err != nil {
		return servedPorts{}, err
	}
	return ports, tcp.watch(ports.tcp.numbers())
}

// await calls look, which adds to the tally, until there is a verdict.
func await(ctx context.Context, t *tally, look func() error) (Traffic, error) {
	for started := time.Now(); ; t.Waited = time.Since(started) {
		if err := look(); err != nil {
			return t.Traffic, err
		}
		if t.Verdict = t.judge(t.Waited >= t.spec.Max || ctx.Err() != nil); t.Verdict != undecided {
			return t.Traffic, nil
		}
		now := time.Since(started)
		pause := max(interval, restFactor*(now-t.Waited))
		select {
		case <-ctx.Done():
		case <-time.After(min(pause, t.nextChance()-now)):
		}
	}
}
