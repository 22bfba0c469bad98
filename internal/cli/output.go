package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"
	yamltree "go.yaml.in/yaml/v3"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"postlude.dev/postlude/internal/cli/screen"
)

// explain adds what to do next to the errors that every command can meet.
func explain(err error) string {
	_, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case clientcmd.IsEmptyConfig(err):
		return "no cluster is configured; set KUBECONFIG or pass --kubeconfig"
	case unreachable:
		return fmt.Sprintf("%v\nThe cluster does not answer. Check which one is meant:\n  kubectl config current-context", err)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return fmt.Sprintf("%v\nAsk for that right. This lists yours:\n  kubectl auth can-i --list", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Sprintf("%v\nLog in to the cluster again.", err)
	}
	return err.Error()
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s\nSee: %s --help", fmt.Sprintf(format, args...), cmd.CommandPath())
}

func (a *app) warn(text string) { a.report(screen.Yellow.Of("warning: "), text) }

// report writes to standard error. An indented line is a command, and stays whole so that it can be pasted.
func (a *app) report(lead screen.Span, text string) {
	for _, line := range screen.Lines(text) {
		if strings.HasPrefix(line, "  ") {
			a.err.Line(lead, screen.Plain.Of(line))
		} else {
			a.err.Hang(lead, screen.Plain.Of(line))
		}
		lead = screen.Plain.Of(strings.Repeat(" ", len(lead.Text)))
	}
}

// confirm asks a question and returns an error unless the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprintf(a.streams.ErrOut, "%s [y/N] ", screen.Clean(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.streams.In).ReadString('\n') // A closed input is no yes.
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	// Only a terminal echoes the end of the line.
	if in, isFile := a.streams.In.(*os.File); !isFile || !term.IsTerminal(int(in.Fd())) || !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(a.streams.ErrOut)
	}
	if word := strings.ToLower(strings.TrimSpace(answer)); word == "y" || word == "yes" {
		return nil
	}
	return errors.New("not confirmed, so nothing was changed; answer y, or pass --yes")
}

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
