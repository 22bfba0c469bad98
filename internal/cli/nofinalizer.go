package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/cli/view"
	"postlude.dev/postlude/internal/kube/finalizer"
)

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
		"To stop a job hook, delete its Job, and do so again for each retry and each later hook:\n  %s\nAn http hook stops only when its receiver answers, or at its timeout.",
		view.SubjectName(rec), view.DeleteJobsCommand(rec.Spec.Subject))
}
