//go:build linux

// Package procs finds a container's own processes in /proc, picks the ones
// that a signal is meant for, and says why they may not be stopping.
package procs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Process is what /proc shows of one process.
type Process struct {
	PID, Parent int
	// Started is in clock ticks since boot. With PID it identifies the process.
	Started uint64
	// State is the kernel's letter, such as 'S' or 'T'.
	State   byte
	Threads int
	Name    string
	Args    []string
}

// Program is a short name for the process. Arguments stay out: they may hold secrets.
func (p Process) Program() string {
	name := p.Name
	if len(p.Args) > 0 && !strings.ContainsAny(p.Args[0], " :") && len(p.Args[0]) < 256 {
		name = strings.TrimPrefix(path.Base(p.Args[0]), "-")
	}
	return strings.ToValidUTF8(name, "?")
}

// hasExited tells a zombie from a process of which only the first thread has ended.
func (p Process) hasExited() bool { return (p.State == 'Z' || p.State == 'X') && p.Threads <= 1 }

// IsRunning reports whether this very process still exists.
func (p Process) IsRunning(proc fs.FS) bool {
	now, err := readStat(proc, p.PID)
	return err == nil && now.Started == p.Started && !now.hasExited()
}

func readProcess(proc fs.FS, pid int) (Process, error) {
	p, err := readStat(proc, pid)
	if cmdline := strings.TrimRight(readFile(proc, pid, "cmdline"), "\x00"); cmdline != "" {
		p.Args = strings.Split(cmdline, "\x00")
	}
	return p, err
}

// readFile returns "" for a process that has gone or is hidden.
func readFile(proc fs.FS, pid int, name string) string {
	data, _ := fs.ReadFile(proc, path.Join(strconv.Itoa(pid), name))
	return string(data)
}

func readStat(proc fs.FS, pid int) (Process, error) { return parseStat(readFile(proc, pid, "stat")) }

// parseStat reads /proc/PID/stat. The name in it may hold spaces and brackets.
func parseStat(text string) (Process, error) {
	const state, parent, threads, started = 0, 1, 17, 19 // Counted from the name on.
	open, end := strings.Index(text, " ("), strings.LastIndex(text, ") ")
	if open < 0 || end <= open {
		return Process{}, fmt.Errorf("no process name in %q", text)
	}
	fields := strings.Fields(text[end+2:])
	if len(fields) <= started {
		return Process{}, fmt.Errorf("too few fields in %q", text)
	}
	p := Process{Name: text[open+2 : end], State: fields[state][0]}
	var errs [4]error
	p.PID, errs[0] = strconv.Atoi(text[:open])
	p.Parent, errs[1] = strconv.Atoi(fields[parent])
	p.Threads, errs[2] = strconv.Atoi(fields[threads])
	p.Started, errs[3] = strconv.ParseUint(fields[started], 10, 64)
	return p, errors.Join(errs[:]...)
}

// Handling is what a process does with one signal.
type Handling int

// The ways of handling a signal.
const (
	// Default means the signal's default action, or none at all for process 1.
	Default Handling = iota
	Ignored
	Handled
)

// Handling says what the process does with a signal.
func (p Process) Handling(proc fs.FS, signal unix.Signal) Handling {
	status := readFile(proc, p.PID, "status")
	switch {
	case inMask(status, "SigIgn:", signal):
		return Ignored
	// A process in sigtimedwait, as small inits are, shows its signals in no mask.
	case inMask(status, "SigCgt:", signal), inMask(status, "SigBlk:", signal),
		strings.Contains(readFile(proc, p.PID, "wchan"), "sigtimedwait"), isInit(p):
		return Handled
	}
	return Default
}

func inMask(status, field string, signal unix.Signal) bool {
	for line := range strings.Lines(status) {
		if hex, found := strings.CutPrefix(line, field); found {
			mask, err := strconv.ParseUint(strings.TrimSpace(hex), 16, 64)
			return err == nil && signal > 0 && mask>>(signal-1)&1 == 1
		}
	}
	return false
}
