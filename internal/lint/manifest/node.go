package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

type nodeKind int

const (
	kindText nodeKind = iota
	// kindLiteral is a number, a boolean or null, held as JSON writes it.
	kindLiteral
	kindList
	kindMap
)

// Node is a value of a manifest that knows its line. Every method accepts a nil
// Node, which is a value that is absent.
type Node struct {
	kind   nodeKind
	line   int
	text   string
	items  []*Node
	fields map[string]field
}

type field struct {
	line  int
	value *Node
}

// orEmpty lets an absent value be read as one that has nothing in it.
func (n *Node) orEmpty() *Node { return cmp.Or(n, &Node{}) }

// Get follows a path of keys.
func (n *Node) Get(path ...string) *Node {
	for _, key := range path {
		n = n.orEmpty().fields[key].value
	}
	if n != nil && n.kind == kindLiteral && n.text == "null" {
		return nil
	}
	return n
}

// Items returns the entries of a list.
func (n *Node) Items() []*Node { return n.orEmpty().items }

// Item returns one entry of a list.
func (n *Node) Item(i int) *Node {
	if i < 0 || i >= len(n.Items()) {
		return nil
	}
	return n.items[i]
}

// Text returns a scalar's text.
func (n *Node) Text() string { return n.orEmpty().text }

// TextMap returns the entries of a map such as labels, with each scalar as text.
func (n *Node) TextMap() map[string]string {
	texts := map[string]string{}
	for key := range n.orEmpty().fields {
		texts[key] = n.Get(key).Text()
	}
	return texts
}

// Line is the line of the last key of the path that exists, or else the node's own.
func (n *Node) Line(path ...string) int {
	n = n.orEmpty()
	line := n.line
	for _, key := range path {
		next, ok := n.fields[key]
		if !ok {
			break
		}
		line, n = next.line, next.value
	}
	return line
}

// Keys returns the keys of a map, sorted.
func (n *Node) Keys() []string { return slices.Sorted(maps.Keys(n.orEmpty().fields)) }

// Decode reads the named keys of a map into a struct, as the API server would.
// Other keys may hold anything, so that old and new API versions can be read.
func (n *Node) Decode(into any, keys ...string) *Error {
	if n != nil && n.kind != kindMap {
		return &Error{Line: n.line, Cause: "expected a map of fields here", Remedy: remedyType}
	}
	for _, key := range keys {
		value := n.Get(key)
		if value == nil {
			continue
		}
		one := &Node{kind: kindMap, fields: map[string]field{key: {value: value}}}
		if err := kjson.UnmarshalCaseSensitivePreserveInts(one.JSON(), into); err != nil {
			return typeError(n.Line(key), key, value, err)
		}
	}
	return nil
}

const remedyType = "Correct the field; the API server would refuse it too."

func typeError(line int, key string, value *Node, err error) *Error {
	if strings.Contains(value.Text(), "{{") {
		return TemplateError(line)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return &Error{Line: line, Cause: fmt.Sprintf("%s cannot be read: %v", key, err), Remedy: remedyType}
	}
	found, _, _ := strings.Cut(mismatch.Value, " ")
	names := map[string]string{"string": "text", "number": "a number", "bool": "a boolean", "array": "a list", "object": "a map"}
	wanted := map[reflect.Kind]string{
		reflect.String: "text (put it in quotes)", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Map: "a map", reflect.Struct: "a map",
	}
	cause := fmt.Sprintf("%s holds %s where Kubernetes takes %s", key, names[found], cmp.Or(wanted[mismatch.Type.Kind()], "a whole number"))
	return &Error{Line: line, Cause: cause, Remedy: remedyType}
}

// JSON writes the value as JSON.
func (n *Node) JSON() []byte {
	data, _ := json.Marshal(n.plain()) //nolint:errchkjson // Strings, literals, lists and maps can always be encoded.
	return data
}

// plain returns the value in the types that encoding/json takes.
func (n *Node) plain() any {
	switch {
	case n == nil:
		return nil
	case n.kind == kindLiteral:
		return json.RawMessage(n.text)
	case n.kind == kindText:
		return n.text
	case n.kind == kindList:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = item.plain()
		}
		return items
	}
	fields := make(map[string]any, len(n.fields))
	for key, f := range n.fields {
		fields[key] = f.value.plain()
	}
	return fields
}
