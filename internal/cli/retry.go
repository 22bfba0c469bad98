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

type retryOptions struct {
	waiting
	ignoreNeeds bool
}

func (a *app) retryCommand() *cobra.Command {
	var o retryOptions
	cmd := &cobra.Command{
		Use:   "retry KIND/NAME",
		Short: "Run a held object's failed or missed hook again",
		Long: `Run the failed or missed hook of a held object again, with a fresh timeout and
retries, and show how it goes. It uses the policy as it is now, so correct that
first. It exits with 1 if the object is held again.

Failed hooks of the same stage that the held one needs run again too. A step or
deferred container cannot, since its pod has stopped. Do its work by hand, then
pass --ignore-needs.

For a pod that is preparing, Postlude removes the pod once the hook has
succeeded. The hook's timeout may be hours: --wait=false returns at once.`,
		Example: `  kubectl postlude retry pod/db-2
  kubectl postlude retry pod/db-2 --ignore-needs`,
		Args:              oneObject,
		ValidArgsFunction: a.completeObjects,
		RunE:              connected(a, &o, a.retry),
	}
	cmd.Flags().BoolVar(&o.ignoreNeeds, "ignore-needs", false, "Run the hook although what it needs has not succeeded")
	o.addFlags(cmd)
	return cmd
}

// annotations asks for one retry. Both go in one patch, so that the controller never sees half of the request.
func (o retryOptions) annotations(now time.Time) map[string]*string {
	request := new(now.UTC().Format(time.RFC3339Nano))
	annotations := map[string]*string{v1alpha1.AnnotationRetry: request, v1alpha1.AnnotationIgnoreNeeds: nil}
	if o.ignoreNeeds {
		annotations[v1alpha1.AnnotationIgnoreNeeds] = request
	}
	return annotations
}

func (a *app) retry(ctx context.Context, c *cluster.Cluster, o retryOptions, args []string) error {
	object, err := c.Require(ctx, args...)
	if err != nil {
		return err
	}
	records, err := c.RecordsOf(ctx, object.GetNamespace(), object.GetUID())
	if err != nil {
		return err
	}
	f, ref := a.follower(c, object, nil, a.out), cluster.RefOf(object)
	for _, rec := range records {
		f.progress.Shown[rec.UID] = rec
		if rec.Status.Phase == v1alpha1.PhaseHeld {
			f.alreadyHeld = append(f.alreadyHeld, rec.ResourceVersion)
		}
	}
	if i := slices.IndexFunc(records, func(rec *v1alpha1.Termination) bool { return rec.Status.Preparing() }); i >= 0 && len(f.alreadyHeld) == 0 {
		return fmt.Errorf("%s is preparing and is not held, so there is nothing to run again: %s", ref, view.Awaited(records[i]))
	}
	if len(f.alreadyHeld) == 0 {
		return fmt.Errorf("%s is not held by a failed or missed hook, so there is nothing to run again\nSee where it stands:\n  %s", ref, view.Command("why", subjectOf(object)))
	}
	if err := c.Annotate(ctx, object, o.annotations(a.clock.Now())); err != nil {
		return err
	}
	a.out.Say("%s: asked Postlude to run the hook again", ref)
	// A pod that finished by itself stays once its cleanup is done, and so does one whose removal is called off.
	f.notDeleted = object.GetDeletionTimestamp() == nil
	return o.follow(ctx, f)
}
