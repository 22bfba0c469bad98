package cli

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/cli/cluster"
	"postlude.dev/postlude/internal/kube/finalizer"
	"postlude.dev/postlude/internal/policy/binding"
	"postlude.dev/postlude/internal/record"
)

// openHooks names the hooks that each object is still owed, by its records or else by its policies.
// A release must not depend on anything but the object, so what cannot be read is left unnamed.
func openHooks(ctx context.Context, c *cluster.Cluster, objects []*metav1.PartialObjectMetadata) map[types.UID][]string {
	owed, byPolicy := map[types.UID][]string{}, map[client.ObjectKey][]string{}
	for _, object := range objects {
		switch key := binding.Of(object); {
		case finalizer.Has(object, v1alpha1.FinalizerCleanup):
			if _, read := byPolicy[key]; !read {
				byPolicy[key] = nil
				if policy, _ := c.PolicyOf(ctx, object); policy != nil {
					byPolicy[key] = hookNames(policy.Spec.Cleanup)
				}
			}
			owed[object.UID] = slices.Clone(byPolicy[key])
		case finalizer.Has(object, v1alpha1.FinalizerTeardown):
			policies, _ := c.TeardownsOf(ctx, object)
			for _, policy := range policies {
				owed[object.UID] = slices.Concat(owed[object.UID], hookNames(policy.Spec.Before), hookNames(policy.Spec.After))
			}
		default:
			continue
		}
		if object.DeletionTimestamp != nil || len(objects) == 1 {
			records, _ := c.RecordsOf(ctx, object.Namespace, object.UID)
			owed[object.UID] = stillOwed(owed[object.UID], records)
		}
	}
	return owed
}

func hookNames(hooks []v1alpha1.Hook) []string {
	var names []string
	for _, h := range hooks {
		names = append(names, h.Name)
	}
	return names
}

// stillOwed corrects a policy's list of hooks by what the records say of each.
func stillOwed(names []string, records []*v1alpha1.Termination) []string {
	var open []string
	for _, rec := range records {
		for _, a := range rec.Status.Actions {
			if a.Stage.InPod() || record.BeforeTheStop(a) {
				continue
			}
			names = slices.DeleteFunc(names, func(name string) bool { return name == a.Name })
			if (a.Result.Open() || a.Result.Bad()) && !slices.Contains(open, a.Name) {
				open = append(open, a.Name)
			}
		}
	}
	return append(open, names...)
}

// preparationGivenUp says what a pod loses of its preparation.
func preparationGivenUp(records []*v1alpha1.Termination, pod metav1.Object) string {
	what := "its prepare hooks"
	var names []string
	for _, rec := range records {
		if rec.Spec.Subject.UID != pod.GetUID() || !rec.Status.Preparing() {
			continue
		}
		stage := v1alpha1.StagePrepare
		if rec.Status.Preparation.CalledOff != "" {
			what, stage = "the undo of its prepare hooks", v1alpha1.StageUndo
		}
		for _, a := range rec.Status.Actions {
			if a.Stage == stage && (a.Result.Open() || a.Holds) {
				names = append(names, a.Name)
			}
		}
	}
	if len(names) > 0 {
		what += ": " + strings.Join(names, ", ")
	}
	return what
}

func givenUp(object metav1.Object, hooks []string) []string {
	named := ""
	if len(hooks) > 0 {
		named = ": " + strings.Join(hooks, ", ")
	}
	meaning := map[string]string{
		v1alpha1.FinalizerCleanup:  "its cleanup" + named,
		v1alpha1.FinalizerTeardown: "its teardown" + named,
		v1alpha1.FinalizerKeep:     "staying until the pods that use it are gone",
		v1alpha1.FinalizerPolicy:   "finishing the terminations under way when it is deleted",
	}
	var texts []string
	for _, name := range finalizer.Ours(object) {
		texts = append(texts, meaning[name])
	}
	return texts
}
