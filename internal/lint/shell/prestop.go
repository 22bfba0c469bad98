package shell

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"
)

// Forever is the length of `sleep infinity`, and more than any other sleep.
const Forever = 100 * 365 * 24 * time.Hour

// PreStop describes what a preStop command does.
type PreStop struct {
	// Sleeps adds up the sleeps that it cannot avoid.
	Sleeps time.Duration
	// Signal is the last command that asks a process to stop without waiting for it.
	Signal string
	// Then is what follows Signal.
	Then AfterSignal
	// WorksFirst is set where something that takes time comes before any Signal.
	WorksFirst bool
	// Commands are its simple commands, wherever they stand.
	Commands [][]string
	// noBackground is set for a script that starts nothing in the background, whose wait returns at once.
	noBackground bool
}

// AfterSignal is what a hook does after it has sent a signal.
type AfterSignal int

// What a hook can do after its signal.
const (
	Returns AfterSignal = iota
	SleepsOn
	// Works covers a loop that waits for the exit, and any program that might.
	Works
)

// AsPreStop says what the command does as a preStop hook.
func AsPreStop(command []string) PreStop {
	in, isShell := Invoked(command)
	if !isShell {
		h := PreStop{Commands: [][]string{unwrap(command)}}
		h.call(command, strings.Join(command, " "))
		return h
	}
	script := in.parse()
	if script == nil {
		return PreStop{WorksFirst: true}
	}
	h := PreStop{noBackground: !contains(script, inBackground)}
	h.list(in, script.Stmts)
	for node := range syntax.Preorder(script) {
		if command := unwrap(words(node)); len(command) > 0 {
			h.Commands = append(h.Commands, command)
		}
	}
	return h
}

func inBackground(node syntax.Node) bool {
	statement, ok := node.(*syntax.Stmt)
	return ok && statement.Background
}

func (h *PreStop) list(in Invocation, statements []*syntax.Stmt) (mayEnd bool) {
	for _, statement := range statements {
		if h.statement(in, statement) {
			return true
		}
	}
	return false
}

// statement reports whether the script may end here, so that what follows is not certain to run.
func (h *PreStop) statement(in Invocation, statement *syntax.Stmt) (mayEnd bool) {
	if statement.Background {
		h.work()
		return false
	}
	switch cmd := statement.Cmd.(type) {
	case *syntax.CallExpr:
		h.call(words(cmd), in.source(cmd))
		return program(words(cmd)) == "exit"
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.AndStmt && !isTest(cmd.X) {
			return h.statement(in, cmd.X) || h.statement(in, cmd.Y)
		}
		if cmd.Op == syntax.OrStmt && isBrief(cmd.Y) && !isTest(cmd.X) {
			return h.statement(in, cmd.X)
		}
	case *syntax.Block:
		return h.list(in, cmd.Stmts)
	case *syntax.Subshell:
		return h.list(in, cmd.Stmts)
	case nil, *syntax.FuncDecl, *syntax.DeclClause:
		return false
	}
	h.work()
	return contains(statement, func(node syntax.Node) bool { return program(words(node)) == "exit" })
}

func isTest(statement *syntax.Stmt) bool {
	return contains(statement, func(node syntax.Node) bool {
		_, clause := node.(*syntax.TestClause)
		return clause || slices.Contains([]string{"[", "test"}, program(words(node)))
	})
}

func (h *PreStop) call(command []string, source string) {
	command = unwrap(command)
	switch name := program(command); {
	case asksToStop(command):
		h.Signal, h.Then = source, Returns
	case name == "sleep" && h.Signal != "":
		h.Sleeps, h.Then = min(h.Sleeps+sleepTime(command), Forever), max(h.Then, SleepsOn)
	case name == "sleep":
		h.Sleeps, h.WorksFirst = min(h.Sleeps+sleepTime(command), Forever), true
	case name == "wait" && command[0] == name && h.noBackground:
	case name != "" && !slices.Contains(brief, name):
		h.work()
	}
}

func (h *PreStop) work() {
	h.Then = Works
	h.WorksFirst = h.WorksFirst || h.Signal == ""
}

// asksToStop recognises the commands that send a stop signal and return at once.
func asksToStop(command []string) bool {
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(command[1:], func(word string) bool {
			return slices.Contains(wanted, strings.TrimPrefix(strings.ToUpper(strings.TrimLeft(word, "-")), "SIG"))
		})
	}
	switch program(command) {
	case "kill", "pkill", "killall":
		// These probe, pause or reload, or else need no waiting for.
		return !has("0", "HUP", "TSTP", "STOP", "CONT", "KILL") && !slices.Contains(command, "-9") && !slices.Contains(command, "-1") && !has("W", "WAIT")
	case "nginx", "openresty":
		return has("S") && has("QUIT")
	case "apachectl", "apache2ctl", "httpd", "apache2":
		return has("GRACEFUL-STOP")
	}
	return false
}

// sleepTime is how long a sleep command takes, or 0 if it is none or that is not known.
func sleepTime(command []string) time.Duration {
	if program(command) != "sleep" {
		return 0
	}
	units := map[string]float64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
	total := 0.0
	for _, word := range command[1:] {
		number := strings.TrimRight(word, "smhd")
		if value, err := strconv.ParseFloat(number, 64); err == nil && value > 0 {
			total += min(value, Forever.Seconds()) * units[word[len(number):]]
		}
	}
	return time.Duration(min(total, Forever.Seconds()) * float64(time.Second))
}
