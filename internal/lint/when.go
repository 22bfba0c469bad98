package lint

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// noticeKind is a reason with an intention.
type noticeKind struct {
	reason    notice.Reason
	intention notice.Intention
}

// possibleNotices lists the notices that an action of the stage can get, for a workload of
// the kind or, for "", of any kind. It errs towards listing too much.
func possibleNotices(stage v1alpha1.Stage, kind string) []noticeKind {
	var all []noticeKind
	for _, reason := range notice.Reasons() {
		for _, intention := range notice.Intentions() {
			if o := (noticeKind{reason, intention}); o.reaches(stage) && o.appliesTo(kind) {
				all = append(all, o)
			}
		}
	}
	return all
}

func (o noticeKind) reaches(stage v1alpha1.Stage) bool {
	switch {
	case stage == v1alpha1.StageBefore && o.reason == notice.ReasonNamespaceDeletion:
		return false // The pods have gone first.
	case stage == v1alpha1.StageBefore || stage == v1alpha1.StageAfter:
		deletions := []notice.Reason{notice.ReasonDeletion, notice.ReasonOwnerDeletion, notice.ReasonNamespaceDeletion, notice.ReasonUnknown}
		return slices.Contains(deletions, o.reason) && o.intention == notice.IntentionNoRestart
	case o.reason == notice.ReasonContainerRestart:
		return stage == v1alpha1.StageStep && o.intention == notice.IntentionRestartInPlace
	case slices.Contains([]notice.Reason{notice.ReasonNamespaceDeletion, notice.ReasonScaleToZero, notice.ReasonScaleDown, notice.ReasonNodeMismatch}, o.reason):
		return o.intention == notice.IntentionNoRestart || o.intention == notice.IntentionUnknown
	}
	return true
}

func (o noticeKind) appliesTo(kind string) bool {
	if !slices.Contains([]string{"Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"}, kind) {
		return true
	}
	switch o.reason {
	case notice.ReasonNodeMismatch:
		return kind == "DaemonSet"
	case notice.ReasonSuspension:
		return kind == "Job" || kind == "CronJob"
	case notice.ReasonScaleDown, notice.ReasonScaleToZero:
		return kind != "DaemonSet" && kind != "Pod"
	}
	return true
}

// checkWhen finds a filter that no notice passes. A policy may serve workloads
// that are not in the input, so what depends on them is only a warning.
func (c *checker) checkWhen(at place, when *v1alpha1.When, stage v1alpha1.Stage, users []*workload) {
	if when == nil {
		return
	}
	for _, reason := range slices.Concat(when.Reasons, when.ExceptReasons) {
		if !slices.Contains(notice.Reasons(), notice.Reason(reason)) {
			c.add(at, RulePolicyInvalid, Error, fmt.Sprintf("%q is no reason.", reason), fmt.Sprintf("Use one of %v.", notice.Reasons()))
			return
		}
	}
	filter := record.When(when)
	passes := func(kind string) bool {
		return slices.ContainsFunc(possibleNotices(stage, kind), func(o noticeKind) bool { return filter.Excludes(o.reason, o.intention) == "" })
	}
	const remedy = "Widen when, or remove the action. kubectl postlude plan --reason shows what runs for a reason."
	switch {
	case !passes(""):
		c.add(at, RuleNeverRuns, Error, fmt.Sprintf("no notice that reaches the %s stage passes this filter.", stage), remedy)
	case len(users) > 0 && !slices.ContainsFunc(users, func(w *workload) bool { return passes(w.Kind) }):
		c.add(at, RuleNeverRuns, Warning, fmt.Sprintf("no pod of a %s ends in a way that passes this filter.", users[0].Kind), remedy)
	}
}
