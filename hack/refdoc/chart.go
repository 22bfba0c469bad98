package main

import (
	"fmt"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

func chartReference(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return "", err
	}
	page := &strings.Builder{}
	page.WriteString("# Chart reference\n\nThe values of `charts/postlude`. A value that is not listed is refused.\n\n| Value | Default | Description |\n|---|---|---|\n")
	err = valueRows(page, "", document.Content[0])
	return page.String(), err
}

// valueRows descends into a mapping whose first entry has a comment of its own.
func valueRows(page *strings.Builder, prefix string, mapping *yaml.Node) error {
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if value.Kind == yaml.MappingNode && len(value.Content) > 0 && value.Content[0].HeadComment != "" {
			if err := valueRows(page, prefix+key.Value+".", value); err != nil {
				return err
			}
			continue
		}
		if key.HeadComment == "" {
			return fmt.Errorf("%s%s has no comment", prefix, key.Value)
		}
		if value.Kind != yaml.ScalarNode {
			value.Style = yaml.FlowStyle
		}
		fallback, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		fmt.Fprintf(page, "| `%s%s` | `%s` | %s |\n", prefix, key.Value, strings.TrimSpace(string(fallback)), cell(strings.ReplaceAll(key.HeadComment, "# ", "")))
	}
	return nil
}
