package validate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
)

// podNeeds checks the needs of a TerminationPolicy's steps, deferred containers and hooks.
func podNeeds(policy v1alpha1.TerminationPolicySpec) field.ErrorList {
	var errs field.ErrorList
	all := needs.OfPod(policy, nil)
	for i, hook := range policy.Prepare {
		errs = append(errs, actionNeeds(spec.Child("prepare").Index(i), all, needs.OfPrepare(hook))...)
	}
	for i, entry := range policy.Containers {
		for j, step := range entry.Steps {
			action := needs.Action{Stage: v1alpha1.StageStep, Container: entry.Name, Name: step.Name, Named: step.Needs}
			errs = append(errs, actionNeeds(spec.Child("containers").Index(i).Child("steps").Index(j), all, action)...)
		}
	}
	for i, entry := range policy.DeferContainers {
		action := needs.Action{Stage: v1alpha1.StageDefer, Container: entry.Name, Name: entry.Name, Named: entry.Needs}
		errs = append(errs, actionNeeds(spec.Child("deferContainers").Index(i), all, action)...)
	}
	return append(errs, hookNeeds(spec.Child("cleanup"), all, v1alpha1.StageCleanup, policy.Cleanup)...)
}

// teardownNeeds checks the needs of a TeardownPolicy's hooks.
func teardownNeeds(policy v1alpha1.TeardownPolicySpec) field.ErrorList {
	all := needs.OfTeardown(policy)
	return slices.Concat(
		hookNeeds(spec.Child("before"), all, v1alpha1.StageBefore, policy.Before),
		hookNeeds(spec.Child("after"), all, v1alpha1.StageAfter, policy.After),
	)
}

func hookNeeds(path *field.Path, all needs.Sequence, stage v1alpha1.Stage, hooks []v1alpha1.Hook) field.ErrorList {
	var errs field.ErrorList
	for i, action := range needs.OfHooks(stage, hooks) {
		errs = append(errs, actionNeeds(path.Index(i), all, action)...)
	}
	return errs
}

func actionNeeds(path *field.Path, all needs.Sequence, action needs.Action) field.ErrorList {
	var earlier []string
	for _, other := range all.Earlier(action) {
		if !slices.Contains(earlier, other.Name) {
			earlier = append(earlier, other.Name)
		}
	}
	var errs field.ErrorList
	for i, name := range action.Named {
		switch path := path.Child("needs").Index(i); {
		case slices.Contains(action.Named[:i], name):
			errs = append(errs, field.Duplicate(path, name))
		case !slices.Contains(earlier, name):
			errs = append(errs, field.Invalid(path, name, whatToName(action.Stage, earlier)))
		}
	}
	return errs
}

func whatToName(stage v1alpha1.Stage, earlier []string) string {
	what := "an earlier action of the policy"
	if stage == v1alpha1.StageStep {
		what = "a prepare hook or an earlier step of the same container"
	}
	if len(earlier) == 0 {
		return fmt.Sprintf("must name %s, and there is none; remove it, or change the order", what)
	}
	return fmt.Sprintf("must name %s: one of %s", what, strings.Join(earlier, ", "))
}
