package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// jsonReader reads JSON by its own grammar, since the YAML parser refuses some
// of it: surrogate pairs, long keys, and one value after another.
type jsonReader struct {
	decoder *json.Decoder
	text    string
	// line is the line of text[counted].
	line, counted int
}

// parseJSON returns the values up to the first error.
func parseJSON(text string) ([]*Node, *Error) {
	r := jsonReader{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	var documents []*Node
	for strings.TrimSpace(text[r.counted:]) != "" {
		node, err := r.value(0)
		if err != nil {
			return documents, err
		}
		documents = append(documents, node)
	}
	return documents, nil
}

func (r *jsonReader) token() (json.Token, *Error) {
	token, err := r.decoder.Token()
	offset := int(r.decoder.InputOffset())
	r.line += strings.Count(r.text[r.counted:offset], "\n")
	r.counted = offset
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, &Error{Line: r.line, Cause: "it is not valid JSON: " + err.Error(), Remedy: remedySyntax}
	}
	return token, nil
}

func (r *jsonReader) value(depth int) (*Node, *Error) {
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case string:
		return &Node{kind: kindText, line: r.line, text: token}, nil
	case nil:
		return &Node{kind: kindLiteral, line: r.line, text: "null"}, nil
	case float64:
		return &Node{kind: kindLiteral, line: r.line, text: numberText(token)}, nil
	case json.Delim:
		if depth >= MaxDepth {
			return nil, depthError(r.line)
		}
		return r.collection(token, depth+1)
	}
	return &Node{kind: kindLiteral, line: r.line, text: fmt.Sprint(token)}, nil
}

// numberText writes 30.0 as 30, which is how it reaches the API server through kubectl.
func numberText(number float64) string { return strconv.FormatFloat(number, 'f', -1, 64) }

func (r *jsonReader) collection(open json.Delim, depth int) (*Node, *Error) {
	node := &Node{kind: kindList, line: r.line}
	if open == '{' {
		node.kind, node.fields = kindMap, map[string]field{}
	}
	for r.decoder.More() {
		first, err := r.value(depth)
		if err != nil {
			return nil, err
		}
		if node.kind == kindList {
			node.items = append(node.items, first)
			continue
		}
		value, err := r.value(depth)
		if err != nil {
			return nil, err
		}
		node.fields[first.text] = field{line: first.line, value: value}
	}
	_, err := r.token()
	return node, err
}
