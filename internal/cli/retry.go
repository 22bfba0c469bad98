package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/view"
)

func (a *app) retryCommand() *cobra.Command {
	var w waiting
	cmd := &cobra.Command{
		Use:   "retry KIND/NAME",
		Short: "Run a held object's failed hook again",
		Long: `Run the failed hook of a held object again, with a fresh timeout and retries,
and show how it goes. It exits with 1 if the object is held again.`,
		Example:           "  kubectl postlude retry pod/db-2",
		Args:              oneObject,
		ValidArgsFunction: a.completeObjects,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.retry(cmd.Context(), w, args) },
	}
	w.addFlags(cmd)
	return cmd
}

func (a *app) retry(ctx context.Context, w waiting, args []string) error {
	c, object, err := a.require(ctx, args)
	if err != nil {
		return err
	}
	records, err := c.RecordsOf(ctx, object.GetNamespace(), object.GetUID())
	if err != nil {
		return err
	}
	f, ref := a.follower(c, object, nil, a.out), cluster.RefOf(object)
	for _, rec := range records {
		if f.progress.Know(rec); rec.Status.Phase == v1alpha1.PhaseHeld {
			f.heldAt = append(f.heldAt, rec.ResourceVersion)
		}
	}
	if len(f.heldAt) == 0 {
		return fmt.Errorf("%s is not held by a failed hook, so there is nothing to run again\nSee where it stands:\n  %s", ref, view.Command("why", subjectOf(object)))
	}
	if err := c.Annotate(ctx, object, map[string]*string{v1alpha1.AnnotationRetry: new(a.now().UTC().Format(time.RFC3339Nano))}); err != nil {
		return err
	}
	a.out.Say("%s: asked Postlude to run the failed hook again", ref)
	if !w.wait {
		return nil
	}
	// A pod that finished by itself stays once its cleanup is done.
	f.stays = object.GetDeletionTimestamp() == nil
	if err := f.run(ctx, w.timeout); err != nil {
		return err
	}
	if !f.stays {
		f.conclude()
	}
	return nil
}

// finished reports whether there are records, and nothing is left to do for any.
func finished(records []*v1alpha1.Termination) bool {
	return len(records) > 0 && !slices.ContainsFunc(records, func(rec *v1alpha1.Termination) bool { return !rec.Status.Phase.Finished() })
}
