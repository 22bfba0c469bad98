package lint

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/lint/manifest"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// occasion is a reason with an intention.
type occasion struct {
	reason    notice.Reason
	intention notice.Intention
}

// occasions lists what an action of the stage can be told, for a workload of
// the kind or, for "", of any kind. It errs towards listing too much.
func occasions(stage v1alpha1.Stage, kind string) []occasion {
	var all []occasion
	for _, reason := range notice.Reasons() {
		for _, intention := range notice.Intentions() {
			if o := (occasion{reason, intention}); o.reaches(stage) && o.befalls(kind) {
				all = append(all, o)
			}
		}
	}
	return all
}

func (o occasion) reaches(stage v1alpha1.Stage) bool {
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

func (o occasion) befalls(kind string) bool {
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
		return slices.ContainsFunc(occasions(stage, kind), func(o occasion) bool { return filter.Excludes(o.reason, o.intention) == "" })
	}
	const remedy = "Widen when, or remove the action. kubectl postlude plan --reason shows what runs for a reason."
	switch {
	case !passes(""):
		c.add(at, RuleNeverRuns, Error, fmt.Sprintf("no notice that reaches the %s stage passes this filter.", stage), remedy)
	case len(users) > 0 && !slices.ContainsFunc(users, func(w *workload) bool { return passes(w.Kind) }):
		c.add(at, RuleNeverRuns, Warning, fmt.Sprintf("no pod of a %s ends in a way that passes this filter.", users[0].Kind), remedy)
	}
}

// checkNamed finds a container's name that none of the policy's workloads has.
func (c *checker) checkNamed(at place, name string, users []*workload) {
	has := func(w *workload) bool {
		return slices.ContainsFunc(w.containers, func(ct container) bool { return ct.Name == name && !ct.runsToEnd })
	}
	if len(users) > 0 && !slices.ContainsFunc(users, has) {
		c.add(at, RuleNeverRuns, Warning, fmt.Sprintf("%s has no container %q, unless a webhook adds it.", users[0], name), "Correct the name.")
	}
}

func (c *checker) checkPolicyHook(p *policy, h policyHook, users []*workload) {
	if h.HTTP != nil {
		c.checkReceiver(p, h)
	}
	if h.Job == nil {
		return
	}
	for _, volume := range h.Job.PodVolumes {
		// A StatefulSet's claim templates become volumes of its pods too.
		has := func(w *workload) bool {
			return slices.ContainsFunc(w.spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume }) || w.hasClaimTemplate(volume)
		}
		if len(users) > 0 && !slices.ContainsFunc(users, has) {
			c.add(p.field(h.path+".job.podVolumes"), RuleNeverRuns, Error, fmt.Sprintf("%s has no volume %q.", users[0], volume), "Correct the name.")
		}
	}
	template, err := h.Job.DecodePodTemplate()
	if err != nil {
		return
	}
	for i, container := range template.Spec.Containers {
		if len(container.Command) > 0 {
			c.checkExec(p.field(fmt.Sprintf("%s.job.podTemplate.spec.containers[%d].command", h.path, i)), slices.Concat(container.Command, container.Args))
		}
	}
	c.checkJobNeeds(p, h, &template.Spec)
}

func (w *workload) hasClaimTemplate(name string) bool {
	claims := w.Root.Get("spec", "volumeClaimTemplates").Items()
	return slices.ContainsFunc(claims, func(claim *manifest.Node) bool { return claim.Get("metadata", "name").Text() == name })
}

func (c *checker) checkReceiver(p *policy, h policyHook) {
	at, wanted := p.field(h.path+".http.service"), h.HTTP.Service
	i := slices.IndexFunc(c.services, func(s *service) bool { return s.Name == wanted.Name && sameNamespace(s.Namespace, p.Namespace) })
	if i < 0 {
		return
	}
	s := c.services[i]
	isWanted := func(port corev1.ServicePort) bool {
		return port.Port == wanted.Port.IntVal || port.Name != "" && port.Name == wanted.Port.StrVal
	}
	switch {
	case len(s.spec.Selector) == 0 || s.spec.Type == corev1.ServiceTypeExternalName:
		c.add(at, RuleNeverRuns, Error, fmt.Sprintf("Service %s selects no pods, and an http hook goes only to a pod that its Service selects.", s.Name),
			"Use a job hook to reach anything outside the cluster.")
	case !slices.ContainsFunc(s.spec.Ports, isWanted):
		c.add(at, RuleNeverRuns, Error, fmt.Sprintf("Service %s has no port %s.", s.Name, wanted.Port.String()), "Give the number or the name of one of its ports.")
	default:
		c.checkReceiverStays(at, p, h, s)
	}
}

// runsOnUninstall reports whether the hook runs when its workload is deleted.
func runsOnUninstall(h policyHook) bool {
	reason := notice.ReasonDeletion
	if h.stage == v1alpha1.StageCleanup {
		reason = notice.ReasonOwnerDeletion
	}
	return record.When(h.When).Excludes(reason, notice.IntentionNoRestart) == ""
}
