//go:build linux

package agent

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// envPod names the directory that stands in for a pod's volumes.
const envPod = "TEST_POD"

// TestMain lets the test binary be the agent or an application, by the name of the link that starts it.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "agent":
		os.Exit(Main(os.Args[1:], pathsIn(os.Getenv(envPod))))
	case "app":
		os.Exit(runApp(os.Args[1], os.Args[2:]))
	}
	os.Exit(m.Run())
}

func pathsIn(dir string) Paths {
	return Paths{
		Agent:          filepath.Join(dir, "installed"),
		Install:        filepath.Join(dir, "installed"),
		RunDir:         filepath.Join(dir, "run"),
		PodDir:         filepath.Join(dir, "pod"),
		Cgroups:        filepath.Join(dir, "cgroups"),
		TerminationLog: filepath.Join(dir, "termination-log"),
	}
}

// runApp logs each signal with the reason that the notice file gives at that
// moment. It exits on those in stopsOn, or once a file named after it appears.
func runApp(name string, stopsOn []string) int {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH)
	released := make(chan struct{})
	go func() {
		for !exists(filepath.Join(os.Getenv(envPod), name+".exit")) {
			pause()
		}
		close(released)
	}()
	appendLog(name + " ready")
	for {
		select {
		case <-released:
			appendLog(name + " done")
			return 0
		case caught := <-signals:
			got := unix.SignalName(caught.(unix.Signal))
			n, err := notice.Read()
			if err != nil {
				n.Reason = "none"
			}
			appendLog(fmt.Sprintf("%s %s %s", name, got, n.Reason))
			if slices.Contains(stopsOn, got) {
				return 0
			}
		}
	}
}

func appendLog(line string) {
	log, err := os.OpenFile(filepath.Join(os.Getenv(envPod), "log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		panic(err)
	}
	defer log.Close()
	fmt.Fprintln(log, line)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func shell(script string) *plan.Exec { return &plan.Exec{Command: []string{"sh", "-c", script}} }

// logs is a step that adds a line to the pod's log.
func logs(name, line string) plan.Step {
	return plan.Step{Name: name, Exec: shell(`echo "` + line + `" >>log`)}
}
