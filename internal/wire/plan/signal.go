package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Signal is the canonical name of a Linux signal, such as SIGQUIT.
type Signal string

const rtMin, rtMax = 34, 64 // As glibc numbers them, which is what applications expect.

// signalNames is indexed by number, as on amd64 and arm64.
var signalNames = func() []Signal {
	names := make([]Signal, rtMax+1)
	for i, name := range strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM
		STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`) {
		names[i+1] = Signal("SIG" + name)
	}
	names[rtMin], names[rtMax] = "SIGRTMIN", "SIGRTMAX"
	for i := 1; i <= 15; i++ {
		names[rtMin+i] = Signal(fmt.Sprintf("SIGRTMIN+%d", i))
	}
	for i := 1; i <= 14; i++ {
		names[rtMax-i] = Signal(fmt.Sprintf("SIGRTMAX-%d", i))
	}
	return names
}()

// ParseSignal accepts a signal as people write it: QUIT, SIGQUIT or sigquit.
func ParseSignal(text string) (Signal, error) {
	signal := Signal("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	if signal.Number() == 0 {
		return "", fmt.Errorf("%q is not a signal; write a name such as SIGQUIT or QUIT", text)
	}
	return signal, nil
}

// Number is the signal's number on Linux, or 0 if it has none.
func (s Signal) Number() int { return max(slices.Index(signalNames, s), 0) }
