package manifest

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	// templateAction matches {{ where YAML expects a key or a value to begin.
	templateAction = regexp.MustCompile(`(?m)^[ -]*(?:[^\s#'"][^#\n]*?: +)?\{[{%]`)
	// blockStart matches a line after which more deeply indented lines are plain text.
	blockStart = regexp.MustCompile(`[:-] +[|>][-+0-9]* *$`)
)

// explain turns the parser's error into one with a line of the file and a cause.
func (p part) explain(err error) *Error {
	line, cause := 1, err.Error()
	if match := yamlError.FindStringSubmatch(cause); match != nil {
		line, _ = strconv.Atoi(match[1])
		line, cause = max(line, 1), match[2]
	}
	if strings.Contains(cause, "exceeded max depth") {
		return depthError(p.line + line - 1)
	}
	if at := p.templateLine(); at > 0 {
		return TemplateError(at)
	}
	lines := strings.SplitN(p.text, "\n", line+1)
	// A key that lacks its space is only noticed on the next line.
	for near := min(line, len(lines)); near >= max(line-1, 1); near-- {
		if fault := pasteFault(lines[near-1]); fault != "" {
			line, cause = near, fault
			break
		}
	}
	return &Error{Line: p.line + line - 1, Cause: "it is not valid YAML: " + cause, Remedy: remedyYAML}
}

const (
	noBreakSpace = "\u00a0"
	// The parser often names the line where the enclosing map or list began.
	remedyYAML = "Correct the syntax near this line, or further down in the same block."
)

// pasteFault names a fault that comes from pasting, and that the parser's message does not reveal.
func pasteFault(line string) string {
	switch line = strings.TrimLeft(line, " "); {
	case strings.HasPrefix(line, "\t"):
		return "the line is indented with a tab, and YAML takes only spaces"
	case strings.HasPrefix(line, noBreakSpace), strings.Contains(line, ":"+noBreakSpace):
		return "the line has a no-break space, and YAML takes only plain spaces"
	case strings.HasPrefix(line, "```"):
		return "the line is a Markdown fence"
	case strings.HasPrefix(line, "//"):
		return "a comment starts with #, and JSON has none"
	}
	return ""
}

// templateLine finds a template's action outside of block text, where an alert
// rule or a configuration file may rightly have one.
func (p part) templateLine() int {
	block := -1
	for i, line := range strings.Split(p.text, "\n") {
		indent := len(line) - len(strings.TrimLeft(line, " "))
		switch {
		case indent == len(line), block >= 0 && indent > block:
		case templateAction.MatchString(line):
			return p.line + i
		case blockStart.MatchString(line):
			block = indent
		default:
			block = -1
		}
	}
	return 0
}
