package validate

import (
	"fmt"
	"slices"

	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/notice"
)

func prepare(entries []v1alpha1.PrepareHook) field.ErrorList {
	var errs field.ErrorList
	for i, hook := range entries {
		path := spec.Child("prepare").Index(i)
		errs = append(errs, prepareWork(path, hook.Job, hook.HTTP)...)
		if hook.Undo != nil {
			errs = append(errs, prepareWork(path.Child("undo"), hook.Undo.Job, hook.Undo.HTTP)...)
		}
		if hook.AwaitNodePods != nil {
			errs = append(errs, metav1validation.ValidateLabelSelector(&hook.AwaitNodePods.Selector,
				metav1validation.LabelSelectorValidationOptions{}, path.Child("awaitNodePods", "selector"))...)
		}
		if !canRun(needs.OfPrepare(hook)) {
			errs = append(errs, field.Forbidden(path.Child("when"), fmt.Sprintf(
				"matches no removal that can be delayed; name one of %v, or move the hook to cleanup", needs.DelayableReasons())))
		}
	}
	return errs
}

func prepareWork(path *field.Path, asJob *v1alpha1.JobHook, asCall *v1alpha1.HTTPHook) field.ErrorList {
	errs := work(path, asJob, asCall)
	if asJob != nil && asJob.Placement == v1alpha1.EachNode {
		errs = append(errs, field.Invalid(path.Child("job", "placement"), asJob.Placement, "is for a TeardownPolicy; use SameNode for the pod's own node"))
	}
	return errs
}

func canRun(action needs.Action) bool {
	return slices.ContainsFunc(notice.Reasons(), func(reason notice.Reason) bool {
		return needs.CanDelay(reason) && slices.ContainsFunc(notice.Intentions(), func(intention notice.Intention) bool {
			return action.Matches(notice.Notice{Reason: reason, Intention: intention})
		})
	})
}
