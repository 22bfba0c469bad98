// Package shell reads the commands of containers and hooks, and says what a
// shell among them does when it is asked to stop. It runs nothing.
package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Invocation is a command of the form `sh -c SCRIPT`.
type Invocation struct {
	// Shell is the shell's name, such as "sh" or "bash".
	Shell string
	// Index is the script's place in the command. It is past the end if the script is missing.
	Index  int
	Script string
	// Extra are the words after the script, which become $0, $1 and so on.
	Extra []string
}

var shells = []string{"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"}

// Invoked reports whether the command has a shell run a script, and how.
func Invoked(command []string) (Invocation, bool) {
	i := len(command) - len(unwrap(command))
	if i == len(command) || !slices.Contains(shells, path.Base(command[i])) {
		return Invocation{}, false
	}
	in, inline := Invocation{Shell: path.Base(command[i])}, false
	for i++; i < len(command) && isOption(command[i]); i++ {
		if option := command[i]; !strings.HasPrefix(option, "--") {
			inline = inline || strings.Contains(option, "c")
			i += strings.Count(strings.ToLower(option), "o") // -o takes a name.
		}
	}
	in.Index = i
	if i < len(command) {
		in.Script, in.Extra = command[i], command[i+1:]
	}
	return in, inline
}

func isOption(word string) bool {
	return (strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+")) && !strings.ContainsAny(word, " \n")
}

// unwrap drops the launchers that replace themselves with the rest of the command.
func unwrap(command []string) []string {
	for len(command) > 0 && slices.Contains([]string{"env", "busybox", "command", "exec", "nohup"}, path.Base(command[0])) {
		command = command[1:]
		for len(command) > 0 && (strings.Contains(command[0], "=") || isOption(command[0])) {
			command = command[1:]
		}
	}
	return command
}

// Lost returns the words after the script that were meant as part of it, and
// that the shell will never look at.
func (in Invocation) Lost() []string {
	if len(in.Extra) == 0 {
		return nil
	}
	if first := path.Base(in.Extra[0]); len(in.Extra) == 1 && (slices.Contains(shells, first) || slices.Contains([]string{"", ".", "-", "--", "_"}, first)) {
		return nil // Only a name for $0.
	}
	script := in.parse()
	if script == nil || contains(script, readsArguments) {
		return nil
	}
	return in.Extra
}

func readsArguments(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.ParamExp:
		return node.Param != nil && node.Param.Value != "" && strings.Trim(node.Param.Value, "0123456789@*#") == ""
	case *syntax.WordIter:
		return !node.InPos.IsValid() // `for x; do` goes over the arguments.
	case *syntax.CallExpr:
		return slices.Contains([]string{".", "source", "getopts"}, program(words(node)))
	}
	return false
}

const (
	// maxScriptBytes bounds the parser's recursion, which has no limit of its own.
	maxScriptBytes = 32 << 10
	maxScriptDepth = 500
)

// parse returns nil for a script that cannot be judged.
func (in Invocation) parse() *syntax.File {
	if len(in.Script) > maxScriptBytes {
		return nil
	}
	script, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(in.Script), "")
	if err != nil {
		return nil
	}
	depth, tooDeep := 0, false
	syntax.Walk(script, func(node syntax.Node) bool {
		switch {
		case node == nil:
			depth--
		case depth == maxScriptDepth:
			tooDeep = true
			return false
		default:
			depth++
		}
		return true
	})
	if tooDeep {
		return nil
	}
	return script
}

// source returns the first line of a node as it was written.
func (in Invocation) source(node syntax.Node) string {
	end := min(int(node.End().Offset()), len(in.Script))
	line, _, _ := strings.Cut(in.Script[min(int(node.Pos().Offset()), end):end], "\n")
	return strings.TrimRight(line, " \t;\\")
}

func contains(root syntax.Node, match func(syntax.Node) bool) bool {
	found := false
	syntax.Walk(root, func(node syntax.Node) bool {
		found = found || node != nil && match(node)
		return !found
	})
	return found
}

// unknownWord stands for a part of a word that only the running shell knows.
const unknownWord = "$?"

// words returns the words of a simple command without their quotes, or nil for any other node.
func words(node syntax.Node) []string {
	call, ok := node.(*syntax.CallExpr)
	if !ok {
		return nil
	}
	texts := make([]string, len(call.Args))
	for i, arg := range call.Args {
		texts[i] = literal(arg.Parts)
	}
	return texts
}

func literal(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(literal(part.Parts))
		default:
			text.WriteString(unknownWord)
		}
	}
	return text.String()
}

// program is the name of a command's program, without its directory.
func program(command []string) string {
	if len(command) == 0 {
		return ""
	}
	return path.Base(command[0])
}
