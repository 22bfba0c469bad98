package manifest

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseYAML parses each document by itself, so that a broken one does not hide the next.
func parseYAML(text string) (documents []*Node, errs []*Error) {
	c := converter{room: MaxBytes}
	for _, part := range split(text) {
		if len(errs) >= maxBroken {
			return documents, append(errs, &Error{Line: part.line, Cause: fmt.Sprintf("the rest is not read, after the limit of %d broken documents", maxBroken), Remedy: remedyLimit})
		}
		c.firstLine, c.anchors = part.line, map[*yaml.Node]converted{}
		roots, err := decodeYAML(part.text)
		if err != nil {
			errs = append(errs, part.explain(err))
			continue
		}
		for _, root := range roots {
			switch done, err := c.convert(root, 0); {
			case err != nil:
				errs = append(errs, err)
			case done.node.Get() != nil:
				documents = append(documents, done.node)
			}
		}
	}
	return documents, errs
}

func decodeYAML(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// part is the text of one document.
type part struct {
	text string
	line int
}

// split cuts before each "---", and drops directives such as %YAML.
func split(text string) []part {
	var parts []part
	start, startLine, offset, number := 0, 1, 0, 1
	for line := range strings.Lines(text) {
		rest, dashes := strings.CutPrefix(line, "---")
		directive := strings.HasPrefix(line, "%YAML ") || strings.HasPrefix(line, "%TAG ")
		if directive || dashes && (rest == "" || strings.ContainsAny(rest[:1], " \t\n")) {
			parts = append(parts, part{text[start:offset], startLine})
			start, startLine = offset, number
		}
		offset, number = offset+len(line), number+1
		if directive || line == "---\n" {
			start, startLine = offset, number
		}
	}
	parts = append(parts, part{text[start:], startLine})
	return slices.DeleteFunc(parts, func(p part) bool { return strings.TrimSpace(p.text) == "" })
}

// converter resolves aliases and merge keys, within the limits.
type converter struct {
	firstLine int
	anchors   map[*yaml.Node]converted
	// room is how many more bytes aliases may stand for.
	room int
}

// converted is a node with its size and height once aliases are written out.
type converted struct {
	node         *Node
	size, height int
}

func (c *converter) convert(from *yaml.Node, depth int) (converted, *Error) {
	line := c.firstLine + from.Line - 1
	if from.Kind == yaml.AliasNode {
		return c.alias(from, line, depth)
	}
	if from.Kind != yaml.ScalarNode && depth >= MaxDepth {
		return converted{}, depthError(line)
	}
	done := converted{node: &Node{line: line}, size: len(from.Value) + 4}
	children := make([]*Node, len(from.Content))
	for i, content := range from.Content {
		child, err := c.convert(content, depth+1)
		if err != nil {
			return converted{}, err
		}
		children[i] = child.node
		done.size, done.height = done.size+child.size, max(done.height, child.height+1)
	}
	switch from.Kind {
	case yaml.SequenceNode:
		done.node.kind, done.node.items = kindList, children
	case yaml.MappingNode:
		if err := done.node.setFields(children); err != nil {
			return converted{}, err
		}
	default:
		done.node.kind, done.node.text = scalar(from)
	}
	if from.Anchor != "" {
		c.anchors[from] = done
	}
	return done, nil
}

func (c *converter) alias(from *yaml.Node, line, depth int) (converted, *Error) {
	target, finished := c.anchors[from.Alias]
	c.room -= target.size
	switch {
	case !finished:
		return converted{}, &Error{Line: line, Cause: fmt.Sprintf("the anchor %q contains itself", from.Value), Remedy: "Remove the alias."}
	case c.room < 0:
		return converted{}, &Error{Line: line, Cause: fmt.Sprintf("its aliases expand beyond the limit of %d MiB", MaxBytes>>20), Remedy: remedyLimit}
	case depth+target.height > MaxDepth:
		return converted{}, depthError(line)
	}
	return target, nil
}

// setFields takes keys and values in turn. As for kubectl, the last of a repeated key counts.
func (n *Node) setFields(pairs []*Node) *Error {
	n.kind, n.fields = kindMap, make(map[string]field, len(pairs)/2)
	for i := 0; i+1 < len(pairs); i += 2 {
		key, value := pairs[i], pairs[i+1]
		switch {
		case key.kind == kindMap:
			return TemplateError(key.line) // {{ x }} is a map whose key is a map.
		case key.kind == kindList:
			return &Error{Line: key.line, Cause: "a list is used as a key", Remedy: remedySyntax}
		case strings.HasPrefix(key.text, noBreakSpace):
			// It would pass for a key at the top, and the object would seem to have no spec.
			return &Error{Line: key.line, Cause: pasteFault(key.text), Remedy: remedySyntax}
		case key.text != "<<":
			n.fields[key.text] = field{line: key.line, value: value}
		default:
			for _, merged := range append([]*Node{value}, value.items...) {
				for name, inherited := range merged.fields {
					if _, own := n.fields[name]; !own {
						n.fields[name] = inherited
					}
				}
			}
		}
	}
	return nil
}

// scalar reads a value by YAML 1.1, as kubectl does: a plain yes or off is a boolean.
func scalar(from *yaml.Node) (nodeKind, string) {
	var number float64
	var truth bool
	switch tag := from.ShortTag(); {
	case tag == "!!null":
		return kindLiteral, "null"
	case (tag == "!!int" || tag == "!!float") && from.Decode(&number) == nil && !math.IsInf(number, 0) && !math.IsNaN(number):
		return kindLiteral, numberText(number)
	case (tag == "!!bool" || from.Style == 0) && len(from.Value) > 1 && len(from.Value) <= len("false") && from.Decode(&truth) == nil:
		return kindLiteral, strconv.FormatBool(truth)
	}
	return kindText, from.Value
}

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
	remedySyntax = "Correct the syntax at or just before this line."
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
