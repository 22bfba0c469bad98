//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// container is a real process in PID and mount namespaces of its own. A user
// namespace lets the tests make those without being root.
type container struct {
	*pod
	env []string
	// pid is the first process, as the test sees it.
	pid int
	*process
}

// process is a command that the test has started.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func (p *process) hasExited() bool { return isClosed(p.exited) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *pod) launch(cmd *exec.Cmd) *process {
	p.Helper()
	cmd.Dir = p.dir
	p.must(cmd.Start())
	started := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // The exit code is read from cmd.
		close(started.exited)
	}()
	return started
}

func (p *pod) wantExit(of *process, want int) {
	p.Helper()
	p.await(strings.Join(of.cmd.Args, " ")+" to exit", of.hasExited)
	status := of.cmd.ProcessState.Sys().(syscall.WaitStatus)
	got := status.ExitStatus()
	if status.Signaled() {
		got = 128 + int(status.Signal())
	}
	if got != want {
		p.Errorf("%q exited with %d, want %d\n%s", of.cmd.Args, got, want, p.read("output"))
	}
}

// environ completes a plan as injection would.
func (p *pod) environ(pl plan.Plan) []string {
	pl.Version, pl.Container, pl.Grace = plan.Version, cmp.Or(pl.Container, "app"), cmp.Or(pl.Grace, longGrace)
	pl.Endpoint = cmp.Or(pl.Endpoint, &plan.Endpoint{Addresses: []string{p.endpoint.Listener.Addr().String()}, ServerName: "example.com"})
	encoded, err := pl.Encode()
	p.must(err)
	return []string{
		"PATH=" + p.path("bin") + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1", envPod + "=" + p.dir,
		plan.EnvPlan + "=" + encoded, plan.EnvNodeName + "=node1", plan.EnvPodIP + "=127.0.0.1",
		notice.EnvFile + "=" + p.path("run/"+pl.Container+".notice.json"),
	}
}

// start runs a command as process 1 of a new container.
func (p *pod) start(pl plan.Plan, command ...string) *container {
	p.Helper()
	cmd := exec.Command("unshare", append([]string{"--map-root-user", "--pid", "--kill-child", "--mount-proc", "--"}, command...)...)
	return p.startContainer(pl, cmd)
}

// startBeside runs a command in a new container that shares the PID namespace of another.
func (p *pod) startBeside(sandbox *container, pl plan.Plan, command ...string) *container {
	p.Helper()
	pl.SharedPID = true
	return p.startContainer(pl, sandbox.enter(append([]string{"unshare", "--mount", "--"}, command...)...))
}

func (p *pod) startContainer(pl plan.Plan, cmd *exec.Cmd) *container {
	p.Helper()
	output, err := os.OpenFile(p.path("output"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	p.must(err)
	defer output.Close()
	c := &container{pod: p, env: p.environ(pl)}
	cmd.Env, cmd.Stdout, cmd.Stderr = c.env, output, output
	c.process = p.launch(cmd)
	p.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have exited.
		<-c.exited
	})
	p.await("the container to start", func() bool {
		c.pid = firstChild(cmd.Process.Pid)
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", c.pid))
		return c.hasExited() || (len(name) > 0 && string(name) != "unshare\n" && string(name) != "nsenter\n")
	})
	return c
}

// firstChild returns 0 if there is none.
func firstChild(parent int) int {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", parent)) {
			return pid
		}
	}
	return 0
}

func (c *container) enter(command ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{
		"--target", strconv.Itoa(c.pid), "--user", "--preserve-credentials", "--pid", "--mount", "--wd", "--",
	}, command...)...)
	cmd.Env = c.env
	return cmd
}

// signal sends what the runtime would, from outside the container.
func (c *container) signal(signal unix.Signal) {
	c.Helper()
	if c.pid <= 0 {
		c.Fatalf("the container did not start:\n%s", c.read("output"))
	}
	c.must(unix.Kill(c.pid, signal))
}

// hookRun is one run of the preStop hook.
type hookRun struct {
	*process
	// released is closed when nothing holds the preStop hook's output, which is when containerd calls it done.
	released chan struct{}
	output   bytes.Buffer
}

func (c *container) startHook() *hookRun {
	c.Helper()
	reader, writer, err := os.Pipe()
	c.must(err)
	defer writer.Close()
	cmd := c.enter("agent", plan.CommandPreStop)
	cmd.Stdout, cmd.Stderr = writer, writer
	h := &hookRun{process: c.launch(cmd), released: make(chan struct{})}
	go func() {
		defer close(h.released)
		defer reader.Close()
		_, _ = io.Copy(&h.output, reader)
	}()
	return h
}

func (c *container) awaitRelease(h *hookRun) {
	c.Helper()
	c.await("the hook's output to close", func() bool { return isClosed(h.released) })
}

// runHook runs the preStop hook to its end, and returns its output.
func (c *container) runHook(wantCode int) string {
	c.Helper()
	h := c.startHook()
	c.wantExit(h.process, wantCode)
	c.awaitRelease(h)
	return h.output.String()
}

// startApp starts a container whose process 1 logs its signals and stops on the given ones.
func (p *pod) startApp(pl plan.Plan, stopsOn ...string) *container {
	p.Helper()
	name := cmp.Or(pl.Container, "app")
	c := p.start(pl, append([]string{"app", name}, stopsOn...)...)
	p.awaitLog(name + " ready")
	return c
}
