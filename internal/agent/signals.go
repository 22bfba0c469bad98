//go:build linux

package agent

import (
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"
)

const lastSignal = 64

// catchSignals catches every signal that may be meant for the application,
// since an image can name any as its STOPSIGNAL.
func catchSignals() <-chan os.Signal {
	// These are about the agent's own process, and Go uses the last two itself.
	own := []unix.Signal{
		unix.SIGCHLD, unix.SIGTTIN, unix.SIGTTOU, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGSEGV,
		unix.SIGPIPE, unix.SIGPROF, unix.SIGURG,
	}
	caught := make(chan os.Signal, lastSignal)
	for s := unix.Signal(1); s <= lastSignal; s++ {
		if !slices.Contains(own, s) {
			signal.Notify(caught, s)
		}
	}
	surviveSignals()
	return caught
}

// surviveSignals keeps this process alive when an application signals all
// that it can see, or a reader of our output has gone. The signals are caught
// rather than ignored, because children would inherit the ignoring.
func surviveSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE)
}
