package lint

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube/endpoint"
	"postlude.dev/postlude/internal/pod/prepare"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/reason"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/notice"
)

// longStep is the most that a step should be given for work. Whoever removes a pod may cut its grace period short.
const longStep = 2 * time.Minute

var scaleDown = notice.Notice{Reason: notice.ReasonScaleDown, Intention: notice.IntentionNoRestart}

// situation supposes a running pod of the workload.
func (c *checker) situation(w *workload) prepare.Situation {
	owner := reason.Owner{Owner: v1alpha1.Owner{Kind: w.Kind, Name: w.Name}, State: reason.Live}
	switch w.Kind {
	case "Deployment":
		deployment := &appsv1.Deployment{}
		deployment.Name = w.Name
		_ = w.Root.Get("spec").Decode(&deployment.Spec, "strategy") // One that cannot be read is taken for the default.
		owner.Object = deployment
	case "StatefulSet":
		owner.Object = &appsv1.StatefulSet{}
	case "DaemonSet":
		owner.Object = &appsv1.DaemonSet{}
	}
	e := reason.Evidence{Pod: &corev1.Pod{Spec: w.spec}}
	if w.Kind != "Pod" {
		e.Owners = []reason.Owner{owner}
	}
	s := prepare.OfTemplate(e)
	for _, volume := range w.spec.Volumes {
		if modes := c.accessModes(w, volume.Name); modes != nil && volume.PersistentVolumeClaim != nil && prepare.Exclusive(modes, volume.PersistentVolumeClaim.ReadOnly) {
			s.ExclusiveClaim = volume.PersistentVolumeClaim.ClaimName
		}
	}
	return s
}

// accessModes returns those of the claim behind one of the workload's volumes, or nil if the input does not show them.
func (c *checker) accessModes(w *workload, volume string) (modes []corev1.PersistentVolumeAccessMode) {
	claim := w.claimTemplate(volume)
	for _, v := range w.spec.Volumes {
		if claim == nil && v.Name == volume && v.PersistentVolumeClaim != nil {
			if object := c.find("PersistentVolumeClaim", w.Namespace, v.PersistentVolumeClaim.ClaimName); object != nil {
				claim = object.Root
			}
		}
	}
	for _, mode := range claim.Get("spec", "accessModes").Items() {
		modes = append(modes, corev1.PersistentVolumeAccessMode(mode.Text()))
	}
	return modes
}

// deletesAtOnce reports whether the workload is known to remove its pods in a way that cannot be delayed.
func (c *checker) deletesAtOnce(w *workload) bool {
	return isKnownKind(w.Kind) && !c.situation(w).OwnerDelays()
}

// checkDelayable finds a prepare hook that names a reason whose removals are never delayed, beside one whose are.
func (c *checker) checkDelayable(p *policy, h policyHook) {
	if h.stage != v1alpha1.StagePrepare || h.When == nil {
		return
	}
	for _, why := range record.When(h.When).Reasons {
		if slices.Contains(notice.Reasons(), why) && !needs.CanDelay(why) {
			c.add(p.field(h.path+".when"), RuleNeverRuns, Warning, fmt.Sprintf("a removal for the reason %s is never delayed, so hook %q does not run for it.", why, h.Name),
				"Do that work in a step or in cleanup, and take the reason out here.")
			return
		}
	}
}

// checkStage finds a step whose work should be done before the grace period begins.
func (c *checker) checkStage(p *policy, path string, step v1alpha1.Step, users []*workload) {
	isWork, when := step.Exec != nil || step.HTTP != nil, record.When(step.When)
	if !isWork || len(users) > 0 && !slices.ContainsFunc(users, func(w *workload) bool { return !c.deletesAtOnce(w) }) {
		return
	}
	// A step beside a prepare hook for the same notice is there by choice, as for the removals that cannot be delayed.
	unprepared := func(n notice.Notice) bool {
		return n.Reason != notice.ReasonUnknown && when.Excludes(n.Reason, n.Intention) == "" &&
			!slices.ContainsFunc(p.pods.Prepare, func(h v1alpha1.PrepareHook) bool { return h.IsWork() && needs.OfPrepare(h).Matches(n) })
	}
	const remedy = "Make it a job or an http hook under prepare, which runs while the pod still serves and keeps the pod if it fails."
	switch allowed := step.Timeout.Or(fixedWait(step)); {
	case !slices.ContainsFunc(possibleNotices(v1alpha1.StagePrepare, ""), unprepared):
	case when.Guards() && (unprepared(scaleDown) || len(when.Reasons) > 0 && !slices.ContainsFunc(when.Reasons, func(r notice.Reason) bool { return !needs.CanDelay(r) })):
		c.add(p.field(path), RuleBelongsInPrepare, Warning,
			fmt.Sprintf("step %q is guarded work for a removal that can be delayed. As a step it begins once the pod is doomed, and the pod goes also if it fails.", step.Name), remedy)
	case allowed > longStep:
		c.add(p.field(path), RuleBelongsInPrepare, Warning,
			fmt.Sprintf("step %q may take %s. For that long the pod is terminating and out of its Services, and whoever removes it can cut the time short.", step.Name, allowed), remedy)
	}
}

// checkPrepare finds the prepare hooks that cannot work for the workload.
func (f fitChecker) checkPrepare() {
	s := f.situation(f.w)
	for _, h := range f.p.hooks() {
		if !h.beforeTheStop() {
			continue
		}
		if h.HTTP != nil && h.HTTP.Pod != nil {
			if why := endpoint.Uncallable(s.Pod, h.HTTP.Pod.Port); why != "" {
				f.add(f.field(h.path+".http.pod"), RuleNeverRuns, Error, fmt.Sprintf("hook %q cannot call a pod of %s: %s.", h.Name, f.w, why),
					"Give the number or the name of a port of the pod. On the host's network, use a job.")
			}
		}
		if h.Job != nil {
			f.checkSharedClaims(h)
		}
	}
	if isKnownKind(f.w.Kind) {
		for i, h := range f.p.pods.Prepare {
			f.checkDelays(fmt.Sprintf("spec.prepare[%d]", i), h, s)
		}
	}
}

// checkDelays finds a hook that would not delay the removals that it is written for.
func (f fitChecker) checkDelays(path string, h v1alpha1.PrepareHook, s prepare.Situation) {
	action := needs.OfPrepare(h)
	matching := slices.DeleteFunc(possibleNotices(v1alpha1.StagePrepare, f.w.Kind), func(n notice.Notice) bool {
		return !action.Matches(n) || n.Reason == notice.ReasonUnknown || n.Intention == notice.IntentionUnknown
	})
	isEviction := func(n notice.Notice) bool { return n.Reason == notice.ReasonEviction }
	byOwner := slices.IndexFunc(matching, func(n notice.Notice) bool {
		return !isEviction(n) && (!slices.ContainsFunc(matching, isEviction) || h.When != nil && slices.Contains(h.When.Reasons, v1alpha1.Reason(n.Reason)))
	})
	needed := slices.ContainsFunc(matching, func(n notice.Notice) bool { return prepare.Needless(h, n, s) == "" })
	switch {
	case len(matching) > 0 && !needed:
		// The notice with a successor comes first, if there is one, and has the more telling cause.
		slices.SortStableFunc(matching, func(a, b notice.Notice) int { return strings.Compare(string(b.Intention), string(a.Intention)) })
		f.add(f.field(path), RuleNeverRuns, Warning, fmt.Sprintf("hook %q is always skipped for %s: %s.", h.Name, f.w, prepare.Needless(h, matching[0], s)),
			"Change that, or remove the hook.")
	case byOwner >= 0 && !s.OwnerDelays():
		f.add(f.field(path+".when"), RuleNeverRuns, Warning,
			fmt.Sprintf("only an eviction can be delayed for a pod of %s, so hook %q does not run for %s.", f.w, h.Name, matching[byOwner].Reason),
			"Use a Deployment, a StatefulSet or a DaemonSet, or do the work in a step or in cleanup.")
	}
}

// checkSharedClaims finds a Job that wants a claim while the pod still has it.
func (f fitChecker) checkSharedClaims(h policyHook) {
	for _, volume := range h.Job.PodVolumes {
		switch at, modes := f.field(h.path+".job.podVolumes"), f.accessModes(f.w, volume); {
		case slices.Contains(modes, corev1.ReadWriteOncePod):
			f.add(at, RuleNeverRuns, Error, fmt.Sprintf("volume %q of %s is ReadWriteOncePod, and the pod still has it while hook %q runs.", volume, f.w, h.Name),
				"Have the pod do the work, through an http hook, or move the Job to cleanup.")
		case modes != nil && prepare.Exclusive(modes, false) && h.Job.Placement != v1alpha1.SameNode:
			f.add(at, RuleNeverRuns, Warning, fmt.Sprintf("volume %q of %s is ReadWriteOnce, and the pod still has it while hook %q runs. On another node the Job cannot mount it.", volume, f.w, h.Name),
				"Set placement: SameNode.")
		}
	}
}

// checkClaimRetention finds work for a scale-down whose failure does not keep a StatefulSet from deleting the member's claims.
func (f fitChecker) checkClaimRetention() {
	spec := f.w.Root.Get("spec")
	if spec.Get("persistentVolumeClaimRetentionPolicy", "whenScaled").Text() != string(appsv1.DeletePersistentVolumeClaimRetentionPolicyType) ||
		len(spec.Get("volumeClaimTemplates").Items()) == 0 {
		return
	}
	warn := func(path, what, remedy string) {
		f.add(f.field(path), RuleClaimDeleted, Warning, fmt.Sprintf("%s has whenScaled: Delete, so a member's claim is deleted also if %s has failed.", f.w, what), remedy)
	}
	for _, h := range f.p.hooks() {
		usesClaim := h.Job != nil && slices.ContainsFunc(h.Job.PodVolumes, func(name string) bool { return f.w.claimTemplate(name) != nil })
		matters := h.stage == v1alpha1.StagePrepare || h.stage == v1alpha1.StageCleanup && usesClaim
		if matters && (h.Job != nil || h.HTTP != nil) && needs.OfHook(h.stage, h.Hook).Matches(scaleDown) && h.OnFailure != v1alpha1.HookHold {
			warn(h.path+".onFailure", fmt.Sprintf("hook %q", h.Name), "Set onFailure: Hold, or whenScaled: Retain.")
		}
	}
	for i, entry := range f.p.pods.Containers {
		for j, step := range entry.Steps {
			if when := record.When(step.When); (step.Exec != nil || step.HTTP != nil) && when.Guards() && when.Excludes(scaleDown.Reason, scaleDown.Intention) == "" {
				warn(fmt.Sprintf("spec.containers[%d].steps[%d]", i, j), fmt.Sprintf("step %q", step.Name), "Make it a hook under prepare, which keeps the member if it fails, or set whenScaled: Retain.")
			}
		}
	}
}
