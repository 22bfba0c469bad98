package shell

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"postlude.dev/postlude/internal/wire/plan"
)

// Shape is what a shell is doing once its container has started up. Later
// shapes leave less doubt that the shell is still there.
type Shape int

// The shapes.
const (
	// Replaced means that the shell is gone, or that nothing can be said.
	Replaced Shape = iota
	// Single is a script of one simple command.
	Single
	// Last is a script that ends with a simple command, with no exec.
	Last
	// Followed is a command after which the script goes on.
	Followed
	// Waiting is a shell that waits for what it started in the background.
	Waiting
	Pipeline
	// Loop may end by itself, and Endless cannot.
	Loop
	Endless
)

// Process describes a shell that is a container's first process.
type Process struct {
	Shape Shape
	// Command is the statement that it spends its life in.
	Command string
	// Idle is set where Command only passes time, as `sleep infinity` does.
	Idle bool
	// Blocks is the longest sleep that the shell sits through, which is how long a trap has to wait.
	Blocks time.Duration
	// AfterWait is set where Command follows a wait, and so is what the script does once it is stopped.
	AfterWait bool
	// Trapped is set where the script has a handler for the stop signal.
	Trapped bool
}

// AsProcess says what the script does as a container's command that is stopped with the signal.
func (in Invocation) AsProcess(signal plan.Signal) Process {
	script := in.parse()
	if script == nil {
		return Process{}
	}
	r := reader{in: in, functions: map[string]*syntax.Stmt{}}
	for node := range syntax.Preorder(script) {
		if declared, ok := node.(*syntax.FuncDecl); ok && declared.Name != nil {
			r.functions[declared.Name.Value] = declared.Body
		}
	}
	p := r.list(script.Stmts)
	if p.Shape == Last && len(script.Stmts) == 1 && words(script.Stmts[0].Cmd) != nil && len(script.Stmts[0].Redirs) == 0 {
		p.Shape = Single
	}
	p.Trapped = contains(script, func(node syntax.Node) bool { return in.traps(words(node), signal) })
	return p
}

func (in Invocation) traps(command []string, signal plan.Signal) bool {
	command = slices.DeleteFunc(command, func(word string) bool { return word == "--" })
	if program(command) != "trap" || len(command) < 3 || command[1] == "" || command[1] == "-" {
		return false
	}
	return slices.ContainsFunc(command[2:], func(name string) bool {
		named, _ := plan.ParseSignal(name)
		// To run a trap on EXIT, bash catches every signal that would end it.
		onExit := in.Shell == "bash" && (name == "EXIT" || name == "0")
		return named == signal || name == strconv.Itoa(signal.Number()) || strings.Contains(name, unknownWord) || onExit
	})
}

type reader struct {
	in Invocation
	// functions holds those that have not been followed yet.
	functions map[string]*syntax.Stmt
}

// list finds the statement that the shell stays in: the first that never ends, or else the last that does real work.
func (r reader) list(statements []*syntax.Stmt) Process {
	var last Process
	background, waited := false, false
	for i, statement := range statements {
		switch {
		case statement.Background:
			background = true
		case replaces(statement):
			return Process{}
		case isBrief(statement):
			if last.Shape == Last {
				last.Shape = Followed
			}
		default:
			// A loop in a branch before exec is an exception, such as a switch for debugging.
			if last = r.statement(statement); last.Shape == Endless && (branches(statement) == nil || !slices.ContainsFunc(statements[i:], replaces)) {
				return last
			}
			last.AfterWait = last.AfterWait || waited
			waited = waited || last.Shape == Waiting
			if background && last.Idle && last.Shape < Waiting {
				last.Shape = Waiting
			}
		}
	}
	return last
}

func replaces(statement *syntax.Stmt) bool {
	return !statement.Background && isExec(words(statement.Cmd))
}

func isExec(command []string) bool { return program(command) == "exec" && len(command) > 1 }

// branches lists the alternatives of an if or a case, and nothing for any other statement.
func branches(statement *syntax.Stmt) (bodies [][]*syntax.Stmt) {
	switch cmd := statement.Cmd.(type) {
	case *syntax.IfClause:
		for branch := cmd; branch != nil; branch = branch.Else {
			bodies = append(bodies, branch.Then)
		}
	case *syntax.CaseClause:
		for _, item := range cmd.Items {
			bodies = append(bodies, item.Stmts)
		}
	}
	return bodies
}

func (r reader) statement(statement *syntax.Stmt) Process {
	switch cmd := statement.Cmd.(type) {
	case *syntax.CallExpr:
		return r.call(cmd)
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll {
			return Process{Shape: Pipeline, Command: r.in.source(cmd)}
		}
		return r.list([]*syntax.Stmt{cmd.X, cmd.Y})
	case *syntax.Block:
		return r.list(cmd.Stmts)
	case *syntax.Subshell:
		return r.list(cmd.Stmts)
	case *syntax.WhileClause:
		return r.loop(cmd, len(cmd.Cond) == 1 && isConstant(words(cmd.Cond[0].Cmd), !cmd.Until))
	case *syntax.ForClause:
		counted, ok := cmd.Loop.(*syntax.CStyleLoop)
		return r.loop(cmd, ok && counted.Cond == nil)
	}
	var worst Process
	for _, body := range branches(statement) {
		if p := r.list(body); p.Shape > worst.Shape {
			worst = p
		}
	}
	return worst
}

func (r reader) call(call *syntax.CallExpr) Process {
	command := words(call)
	name := program(command)
	if body := r.functions[name]; body != nil {
		delete(r.functions, name)
		return r.statement(body)
	}
	p := Process{Shape: Last, Command: r.in.source(call)}
	switch name {
	case "exec", "eval", ".", "source":
		return Process{}
	case "wait":
		p.Shape = Waiting
	case "sleep":
		p.Idle, p.Blocks = true, sleepTime(command)
	case "tail":
		p.Idle, p.Blocks = true, Forever
	}
	return p
}

func (r reader) loop(loop syntax.Command, constant bool) Process {
	p := Process{Shape: Loop, Command: r.in.source(loop)}
	leaves, replaced := false, false
	syntax.Walk(loop, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok && statement.Background {
			return false
		}
		command := words(node)
		leaves = leaves || slices.Contains([]string{"break", "exit", "return"}, program(command))
		replaced = replaced || isExec(command)
		p.Blocks = max(p.Blocks, sleepTime(command))
		return true
	})
	switch {
	case replaced:
		return Process{}
	case constant && !leaves:
		p.Shape = Endless
	}
	return p
}

// isConstant reports whether a loop's condition always comes out as wanted.
func isConstant(condition []string, wanted bool) bool {
	if !wanted {
		return program(condition) == "false"
	}
	test := strings.Join(condition, " ")
	return slices.Contains([]string{"true", ":", "sleep"}, program(condition)) || test == "[ 1 ]" || test == "[ true ]"
}

// brief lists commands that are over at once, and so are never the application.
var brief = strings.Fields(`: [ cd chmod chown cp date echo exit export false kill ln mkdir mv printf return rm set
	shift test touch trap true umask unset`)

func isBrief(statement *syntax.Stmt) bool {
	switch cmd := statement.Cmd.(type) {
	case nil, *syntax.FuncDecl, *syntax.DeclClause, *syntax.TestClause:
		return true
	case *syntax.CallExpr:
		return len(cmd.Args) == 0 || slices.Contains(brief, program(words(cmd)))
	case *syntax.BinaryCmd:
		// These only pass on what a brief command has printed.
		return cmd.Op == syntax.Pipe && isBrief(cmd.X) && slices.Contains([]string{"tee", "logger"}, program(words(cmd.Y.Cmd)))
	}
	return false
}
