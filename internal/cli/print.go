package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/internal/cli/screen"
)

// print writes a value as YAML, or else as JSON. Either way, what a terminal would act on is escaped.
func (a *app) print(f format, value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	err := encoder.Encode(value)
	data := escape(text.Bytes())
	if err == nil && f == formatYAML {
		data, err = toYAML(data)
	}
	if err != nil {
		return fmt.Errorf("encoding the output: %w", err)
	}
	_, err = a.streams.Out.Write(data)
	return err
}

func needsEscape(r rune) bool { return r != '\n' && screen.Unsafe(r) }

// escape takes JSON or YAML that has such characters only within double quotes.
func escape(data []byte) []byte {
	escaped := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if needsEscape(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = append(escaped, string(r)...)
		}
	}
	return escaped
}

// toYAML also escapes what YAML counts as printable, such as the bidirectional control characters.
func toYAML(data []byte) ([]byte, error) {
	data, err := yaml.JSONToYAML(data)
	if err != nil || !bytes.ContainsFunc(data, needsEscape) {
		return data, err
	}
	var root yamltree.Node
	if err := yamltree.Unmarshal(data, &root); err != nil {
		return nil, err
	}
	quoteUnsafe(&root)
	var text bytes.Buffer
	encoder := yamltree.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&root); err != nil {
		return nil, err
	}
	err = encoder.Close()
	return escape(text.Bytes()), err
}

func quoteUnsafe(node *yamltree.Node) {
	if strings.ContainsFunc(node.Value, needsEscape) {
		node.Style = yamltree.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnsafe(child)
	}
}
