package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/screen"
	"postlude.dev/postlude/internal/cli/view"
	"postlude.dev/postlude/internal/hook/release"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/kube/finalizer"
)

type releaseOptions struct {
	scope
	all, yes, dryRun, force bool
	timeout                 time.Duration
}

func (a *app) releaseCommand() *cobra.Command {
	var o releaseOptions
	cmd := &cobra.Command{
		Use:   "release KIND/NAME | --all",
		Short: "Remove Postlude's finalizers, giving up the cleanup that is owed",
		Long: `Remove Postlude's finalizers, and no others, and say what is given up. It works
with the controller up or down. While the controller runs, an object that is
not ending gets its finalizer back.

A hook that still runs is killed first. Its object is freed once the hook's pod
has stopped, or that pod's node cannot be reached.

--all searches every kind in every namespace, or in the one that -n names, and
asks before it changes anything.`,
		Example: `  kubectl postlude release pod/db-2
  kubectl postlude release --all --dry-run`,
		ValidArgsFunction: a.completeObjects,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if o.all == (len(args) > 0) || !o.all && (o.selector != "" || o.allNamespaces) {
				return usageError(cmd, "name one object, or else pass --all, which -n and -l can narrow")
			}
			if err := oneObject(cmd, args); !o.all && err != nil {
				return err
			}
			if o.timeout <= 0 {
				return usageError(cmd, "--timeout must be above 0; to free an object without waiting, pass --force")
			}
			o.allNamespaces = o.allNamespaces || !cmd.Flags().Changed("namespace")
			return nil
		},
		RunE: connected(a, &o, a.release),
	}
	cmd.Flags().BoolVar(&o.all, "all", false, "Release everything that has Postlude's finalizers")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask first")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Only say what would be given up")
	cmd.Flags().BoolVar(&o.force, "force", false, "Free it without waiting for its hooks to stop")
	cmd.Flags().DurationVar(&o.timeout, "timeout", release.DefaultTimeout, "Fail if a hook has not stopped after this long")
	o.addFlags(cmd, "objects")
	return cmd
}

func (a *app) release(ctx context.Context, c *cluster.Cluster, o releaseOptions, args []string) error {
	if !o.all {
		if done, err := a.releaseWithoutFinalizer(ctx, c, o, args); done || err != nil {
			return err
		}
	}
	// What was found is released even if the search could not be completed.
	objects, searchErr := o.find(ctx, c, args)
	if len(objects) == 0 {
		if searchErr == nil {
			a.out.Say("Nothing to release: Postlude has no finalizer there.")
		}
		return searchErr
	}
	owed := openHooks(ctx, c, objects)
	for _, object := range objects {
		a.out.Line(screen.Bold.Of(fmt.Sprintf("%s -n %s", cluster.RefOf(object), object.Namespace)))
		for _, work := range givenUp(object, owed[object.UID]) {
			a.out.Hang(screen.Plain.Of("  gives up "), screen.Plain.Of(work))
		}
	}
	if o.dryRun {
		a.out.Say("Would release %s.", view.Count(len(objects), "object"))
		return searchErr
	}
	if o.all && !o.yes {
		if err := a.confirm(ctx, fmt.Sprintf("Release %s on %s?", view.Count(len(objects), "object"), c.Config.Host)); err != nil {
			return err
		}
	}
	return errors.Join(searchErr, a.removeFinalizers(ctx, c, o, objects))
}

func (o releaseOptions) find(ctx context.Context, c *cluster.Cluster, args []string) ([]*metav1.PartialObjectMetadata, error) {
	if o.all {
		namespace, selector, err := o.resolve(c)
		if err != nil {
			return nil, err
		}
		objects, err := c.WithOurFinalizers(ctx, namespace)
		return slices.DeleteFunc(objects, func(object *metav1.PartialObjectMetadata) bool { return !selector.Matches(labels.Set(object.Labels)) }), err
	}
	object, err := c.Require(ctx, args...)
	if err != nil {
		return nil, err
	}
	if len(finalizer.Ours(object)) == 0 {
		warnOfOthers(c, object)
		return nil, nil
	}
	metadata := kube.Metadata(object.GroupVersionKind())
	metadata.ObjectMeta = meta.AsPartialObjectMetadata(object).ObjectMeta
	return []*metav1.PartialObjectMetadata{metadata}, nil
}

func (a *app) removeFinalizers(ctx context.Context, c *cluster.Cluster, o releaseOptions, objects []*metav1.PartialObjectMetadata) error {
	released, err := release.Releaser{
		Client: c, Clock: a.clock, Timeout: o.timeout, Force: o.force,
		Waiting: func(object *metav1.PartialObjectMetadata, awaited string) {
			a.out.Say("%s: waiting for %s", cluster.RefOf(object), awaited)
		},
	}.Release(ctx, objects)
	living := 0
	for _, object := range released {
		if warnOfOthers(c, object); object.DeletionTimestamp == nil {
			living++
		}
	}
	a.out.Say("Released %s.", view.Count(len(released), "object"))
	if living > 0 {
		a.warn(fmt.Sprintf("%s had not been deleted. While Postlude's controller runs, what is not ending gets its finalizer back; delete it first, or take it out of its policy",
			view.Count(living, "object")))
	}
	if errors.Is(err, release.ErrHookMayRun) {
		return fmt.Errorf("%w\nThe hooks stay given up, and a running controller frees the object once they have stopped. "+
			"Run this again, or pass --force if a hook that still runs can do no harm", err)
	}
	return err
}

func warnOfOthers(c *cluster.Cluster, object client.Object) {
	others := slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return slices.Contains(finalizer.All(), name) || (name == metav1.FinalizerDeleteDependents && finalizer.CascadedByUs(object))
	})
	if len(others) > 0 && object.GetDeletionTimestamp() != nil {
		c.Warn(fmt.Sprintf("%s still waits for %s, which Postlude leaves alone", cluster.RefOf(object), strings.Join(others, ", ")))
	}
}

// releaseWithoutFinalizer deals with a pod that was deleted before it could get the finalizer, and
// whose cleanup runs all the same. It returns false if the usual release still has to be done.
func (a *app) releaseWithoutFinalizer(ctx context.Context, c *cluster.Cluster, o releaseOptions, args []string) (done bool, err error) {
	ref, err := c.Parse(args...)
	if err != nil || !ref.Kind.Empty() && ref.Kind != cluster.PodKind {
		return false, err
	}
	records, _ := c.Records(ctx, ref.Namespace, labels.Everything()) // A release needs no right to read records.
	records = slices.DeleteFunc(records, func(rec *v1alpha1.Termination) bool {
		return !rec.Status.NoFinalizer || rec.Status.Phase.Finished() || rec.Spec.Subject.Name != ref.Name
	})
	if len(records) == 0 {
		return false, nil
	}
	pod, err := c.Find(ctx, ref)
	if err != nil {
		return false, err
	}
	hasFinalizer := pod != nil && len(finalizer.Ours(pod)) > 0
	for _, rec := range records {
		switch {
		case pod != nil && pod.GetUID() == rec.Spec.Subject.UID:
			err = errors.Join(err, a.giveUpCleanup(ctx, c, pod, o.dryRun))
		case hasFinalizer:
			a.warn(cleanupRunsOn(rec).Error() + "\nThis release is of the new pod of that name.")
		default:
			err = errors.Join(err, cleanupRunsOn(rec))
		}
	}
	return !hasFinalizer, err
}

func (a *app) giveUpCleanup(ctx context.Context, c *cluster.Cluster, pod *unstructured.Unstructured, dryRun bool) error {
	ref := cluster.RefOf(pod)
	if dryRun {
		a.out.Say("Would give up the cleanup of %s, which runs without a finalizer.", ref)
		return nil
	}
	if err := c.Annotate(ctx, pod, map[string]*string{v1alpha1.AnnotationReleased: new(string(pod.GetUID()))}); err != nil {
		return err
	}
	a.out.Say("Gave up the cleanup of %s. The pod has no finalizer, so this takes effect only if Postlude's controller is running. Check with:", ref)
	fmt.Fprintln(a.streams.Out, "  "+view.Command("why", subjectOf(pod)))
	return nil
}

// cleanupRunsOn explains that a pod which is gone cannot carry the annotation that gives its hooks up.
func cleanupRunsOn(rec *v1alpha1.Termination) error {
	return fmt.Errorf("%s went without a finalizer, so it cannot be released, and its cleanup runs on until each hook ends or times out.\n"+
		"To stop a job hook, delete its Job, and do so again for each retry and each later hook:\n  %s\nAn http hook stops only when its receiver answers, or at its timeout",
		view.SubjectName(rec), view.DeleteJobsCommand(rec.Spec.Subject))
}
