package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/cli/view"
	"postlude.dev/postlude/internal/finalizer"
	"postlude.dev/postlude/internal/kube"
)

type releaseOptions struct {
	scope
	all, yes, dryRun bool
}

func (a *app) releaseCommand() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release KIND/NAME | --all",
		Short: "Remove Postlude's finalizers, giving up the cleanup that is owed",
		Long: `Remove Postlude's finalizers, and no others, and say what is given up. It works
with the controller up or down. While the controller runs, an object that is
not ending gets its finalizer back.

--all searches every kind in every namespace, or in the one that -n names, and
asks before it changes anything.`,
		Example: `  kubectl postlude release pod/db-2
  kubectl postlude release --all --dry-run`,
		ValidArgsFunction: a.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.all == (len(args) > 0) || !o.all && (o.selector != "" || o.allNamespaces) {
				return usageError(cmd, "name one object, or else pass --all, which -n and -l can narrow")
			}
			if err := oneObject(cmd, args); !o.all && err != nil {
				return err
			}
			o.allNamespaces = o.allNamespaces || !cmd.Flags().Changed("namespace")
			return a.release(cmd.Context(), o, args)
		},
	}
	cmd.Flags().BoolVar(&o.all, "all", false, "Release everything that Postlude holds")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask first")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Only say what would be given up")
	o.addFlags(cmd, "objects")
	return cmd
}

func (a *app) release(ctx context.Context, o releaseOptions, args []string) error {
	c, err := a.connect()
	if err != nil {
		return err
	}
	// What was found is released even if the search could not be completed.
	held, searchErr := o.find(ctx, c, args)
	if len(held) == 0 {
		if searchErr == nil {
			a.out.Say("Nothing to release: Postlude has no finalizer there.")
		}
		return searchErr
	}
	owed := openHooks(ctx, c, held)
	for _, object := range held {
		a.out.Line(screen.Bold.Of(fmt.Sprintf("%s -n %s", cluster.RefOf(object), object.Namespace)))
		for _, loss := range losses(object, owed[object.UID]) {
			a.out.Hang(screen.Plain.Of("  gives up "), screen.Plain.Of(loss))
		}
	}
	if o.dryRun {
		a.out.Say("Would release %s.", view.Count(len(held), "object"))
		return searchErr
	}
	if o.all && !o.yes {
		if err := a.confirm(ctx, fmt.Sprintf("Release %s on %s?", view.Count(len(held), "object"), c.Config.Host)); err != nil {
			return err
		}
	}
	return errors.Join(searchErr, a.free(ctx, c, held))
}

func (o releaseOptions) find(ctx context.Context, c *cluster.Cluster, args []string) ([]*metav1.PartialObjectMetadata, error) {
	if o.all {
		namespace, selector, err := o.resolve(c)
		if err != nil {
			return nil, err
		}
		held, err := c.Held(ctx, namespace)
		return slices.DeleteFunc(held, func(object *metav1.PartialObjectMetadata) bool { return !selector.Matches(labels.Set(object.Labels)) }), err
	}
	object, err := c.Require(ctx, args...)
	if err != nil {
		return nil, err
	}
	if len(finalizer.Ours(object)) == 0 {
		warnOfOthers(c, object)
		return nil, nil
	}
	held := kube.Metadata(object.GroupVersionKind())
	held.ObjectMeta = meta.AsPartialObjectMetadata(object).ObjectMeta
	return []*metav1.PartialObjectMetadata{held}, nil
}

func (a *app) free(ctx context.Context, c *cluster.Cluster, held []*metav1.PartialObjectMetadata) error {
	var errs []error
	living := 0
	for _, object := range held {
		if err := finalizer.Free(ctx, c, object); err != nil {
			if errs = append(errs, err); ctx.Err() != nil {
				return err
			}
			continue
		}
		if warnOfOthers(c, object); object.DeletionTimestamp == nil {
			living++
		}
	}
	a.out.Say("Released %s.", view.Count(len(held)-len(errs), "object"))
	if living > 0 {
		a.warn(fmt.Sprintf("%s had not been deleted. While Postlude's controller runs, what is not ending gets its finalizer back; delete it first, or take it out of its policy",
			view.Count(living, "object")))
	}
	return errors.Join(errs...)
}

func warnOfOthers(c *cluster.Cluster, object client.Object) {
	others := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return slices.Contains(finalizer.All(), name) || (name == metav1.FinalizerDeleteDependents && finalizer.CascadedByUs(object))
	})
	if len(others) > 0 && object.GetDeletionTimestamp() != nil {
		c.Warn(fmt.Sprintf("%s still waits for %s, which Postlude leaves alone", cluster.RefOf(object), strings.Join(others, ", ")))
	}
}
