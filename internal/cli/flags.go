package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/internal/cli/cluster"
)

// addGlobalFlags takes all of kubectl's connection flags, and keeps the rare ones out of the help.
func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	a.config.AddFlags(flags)
	short := map[string]string{"namespace": "The namespace to work in", "context": "The kubeconfig context to use", "kubeconfig": "The kubeconfig file to use"}
	flags.VisitAll(func(flag *pflag.Flag) {
		if usage, common := short[flag.Name]; common {
			flag.Usage = usage
		} else {
			flag.Hidden = true
		}
	})
	flags.StringVar(&a.systemNamespace, "postlude-namespace", "postlude-system", "Where Postlude is installed")
	root.Long = root.Short + ".\n\nEvery command takes kubectl's connection flags, such as --as and --server."
	completeFlag(root, "namespace", a.completeNamespaces)
	completeFlag(root, "context", a.completeContexts)
	cobra.AddTemplateFunc("wrapped", func(flags *pflag.FlagSet) string { return flags.FlagUsagesWrapped(80) })
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), "Flags.FlagUsages", "Flags | wrapped"))
}

// choice is a flag that takes one of a few words, in any case.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "string" }

func (c choice[T]) Set(text string) (err error) {
	*c.value, err = pick(text, c.allowed)
	return err
}

func pick[T ~string](text string, allowed []T) (T, error) {
	i := slices.IndexFunc(allowed, func(word T) bool { return strings.EqualFold(string(word), text) })
	if i < 0 {
		return "", fmt.Errorf("use one of %s", strings.Join(words(allowed), ", "))
	}
	return allowed[i], nil
}

func words[T ~string](values []T) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = string(value)
	}
	return texts
}

func addChoice[T ~string](cmd *cobra.Command, value *T, name, shorthand, usage string, allowed []T) {
	cmd.Flags().VarP(choice[T]{value, allowed}, name, shorthand, usage)
	completeFlag(cmd, name, cobra.FixedCompletions(words(allowed), cobra.ShellCompDirectiveNoFileComp))
}

// format is the value of -o. Left empty, it means text for people.
type format string

const (
	formatJSON  format = "json"
	formatYAML  format = "yaml"
	formatWide  format = "wide"
	formatName  format = "name"
	formatText  format = "text"
	formatSARIF format = "sarif"
)

func addOutput(cmd *cobra.Command, value *format, allowed ...format) {
	addChoice(cmd, value, "output", "o", "Output format: "+strings.Join(words(allowed), ", "), allowed)
}

func (f format) structured() bool { return f == formatJSON || f == formatYAML || f == formatSARIF }

// scope holds the flags -A and -l.
type scope struct {
	allNamespaces bool
	selector      string
}

func (s *scope) addFlags(cmd *cobra.Command, selects string) {
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	cmd.Flags().StringVarP(&s.selector, "selector", "l", "", "Only "+selects+" with these labels, such as app=web")
}

func (s scope) resolve(c *cluster.Cluster) (namespace string, selector labels.Selector, err error) {
	if selector, err = labels.Parse(s.selector); err != nil {
		return "", nil, fmt.Errorf("reading --selector: %w", err)
	}
	if s.allNamespaces {
		return "", selector, nil
	}
	return c.Namespace, selector, nil
}

// oneObject accepts NAME, KIND/NAME and KIND NAME.
func oneObject(cmd *cobra.Command, args []string) error {
	if len(args) == 1 || len(args) == 2 && !strings.Contains(args[0]+args[1], "/") {
		return nil
	}
	return usageError(cmd, "name one object, such as pod/web-0 or deployment/web")
}
