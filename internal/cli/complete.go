package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/cli/view"
)

// completionTimeout keeps a cluster that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete)) // Only a misspelt flag fails.
}

// candidates offers what list returns. A shell has no place for an error, so there is then nothing to offer.
func (a *app) candidates(cmd *cobra.Command, typed string, list func(context.Context, *cluster.Cluster) ([]string, error)) ([]string, cobra.ShellCompDirective) {
	*a.config.Timeout = completionTimeout.String()
	c, err := a.connect()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	all, _ := list(cmd.Context(), c)
	return matching(all, typed), cobra.ShellCompDirectiveNoFileComp
}

func matching(all []string, typed string) []string {
	all = slices.DeleteFunc(all, func(word string) bool { return !strings.HasPrefix(word, typed) || screen.Clean(word) != word })
	slices.Sort(all)
	return slices.Compact(all)
}

// completeObjects offers kinds, and after the slash the names of that kind.
func (a *app) completeObjects(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 && cmd.Name() != "lint" {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	kind, _, hasKind := strings.Cut(typed, "/")
	if !hasKind {
		kinds := []string{"pod/", "deployment/", "statefulset/", "daemonset/", "replicaset/", "job/", "cronjob/", "service/"}
		return matching(kinds, typed), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return a.candidates(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
		resolved, err := c.Kind(kind)
		if err != nil {
			return nil, err
		}
		objects, err := c.ListMetadata(ctx, resolved, c.Namespace)
		var names []string
		for _, object := range objects {
			names = append(names, kind+"/"+object.Name)
		}
		return names, err
	})
}

// completeSubjects offers what has a record, since most of it no longer exists.
func (a *app) completeSubjects(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.candidates(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
		records, err := c.Records(ctx, c.Namespace, labels.Everything())
		var names []string
		for _, rec := range records {
			names = append(names, view.Name(rec.Spec.Subject.Kind, rec.Spec.Subject.Name))
			if typed != "" {
				names = append(names, rec.Spec.Subject.Name)
			}
			for _, owner := range rec.Status.Owners {
				names = append(names, view.Name(owner.Kind, owner.Name))
			}
		}
		return names, err
	})
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.candidates(cmd, typed, func(ctx context.Context, c *cluster.Cluster) ([]string, error) {
		namespaces, err := c.ListMetadata(ctx, corev1.SchemeGroupVersion.WithKind("Namespace"), "")
		var names []string
		for _, namespace := range namespaces {
			names = append(names, namespace.Name)
		}
		return names, err
	})
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := a.config.ToRawKubeConfigLoader().RawConfig() // A broken kubeconfig has no contexts.
	return matching(slices.Collect(maps.Keys(config.Contexts)), typed), cobra.ShellCompDirectiveNoFileComp
}
