// Package forecast works out what would run if a pod or workload ended, with the
// code that the controller and the agent decide by. It reads and changes nothing.
package forecast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/kube"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/record"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// Forecast is what would happen to one object.
type Forecast struct {
	Subject   v1alpha1.Subject `json:"subject"`
	Teardowns []Teardown       `json:"teardowns,omitempty"`
	// Pod stands for all of a workload's pods. It is nil for an object that has none.
	Pod      *Pod     `json:"pod,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Notice is the part of a notice that decides what runs.
type Notice struct {
	Reason    notice.Reason    `json:"reason"`
	Intention notice.Intention `json:"intention"`
	Evidence  string           `json:"evidence,omitempty"`
}

// Action is one thing that would run, or be skipped or missed.
type Action struct {
	Name      string         `json:"name"`
	Stage     v1alpha1.Stage `json:"stage"`
	Container string         `json:"container,omitempty"`
	Does      string         `json:"does"`
	// Limit is the longest that it can take.
	Limit v1alpha1.Duration `json:"limit,omitempty"`
	// Needs lists the earlier actions that must succeed for it to run.
	Needs []plan.Need `json:"needs,omitempty"`
	// Skipped says why it would rightly not run.
	Skipped string `json:"skipped,omitempty"`
	// Missed says why it could not run, though it matches the notice.
	Missed string `json:"missed,omitempty"`
}

// Teardown is what one TeardownPolicy would do.
type Teardown struct {
	Policy string `json:"policy"`
	Notice
	Before      []Action          `json:"before,omitempty"`
	PodsTimeout v1alpha1.Duration `json:"podsTimeout"`
	After       []Action          `json:"after,omitempty"`
	Keep        []string          `json:"keep,omitempty"`
}

// ForTeardown says what the policy would do for a target with these annotations, deleted in the foreground or not.
func ForTeardown(policy *v1alpha1.TeardownPolicy, annotations map[string]string, reason notice.Reason, foreground bool) Teardown {
	spec, expected := policy.Spec, Notice{Reason: reason, Intention: notice.IntentionNoRestart}
	var skipped, tooLate string
	if kube.OptsOut(annotations[v1alpha1.AnnotationSkip]) {
		skipped = "the target is annotated " + v1alpha1.AnnotationSkip
	}
	if reason == notice.ReasonNamespaceDeletion {
		tooLate = "the pods go first when their namespace is deleted"
	} else if foreground {
		tooLate = "the pods go at once in a foreground delete"
	}
	gone := reason == notice.ReasonNamespaceDeletion && policy.TargetNamespace() == policy.Namespace
	before := hooks(spec.Before, nil, v1alpha1.StageBefore, expected, skipped, gone)
	for i := range before {
		before[i].miss(tooLate)
	}
	all := slices.Concat(before, hooks(spec.After, nil, v1alpha1.StageAfter, expected, skipped, gone))
	applyNeeds(all, needs.OfTeardown(spec), expected)
	return Teardown{
		Policy: policy.Namespace + "/" + policy.Name, Notice: expected,
		Before:      all[:len(before)],
		PodsTimeout: span(spec.PodsTimeout.Or(v1alpha1.DefaultPodsTimeout)),
		After:       all[len(before):],
		Keep:        kept(spec.Keep),
	}
}

// hooks takes the pod that they run for or nil, a cause for skipping all of them, or "", and whether their namespace is terminating.
func hooks(all []v1alpha1.Hook, pod *corev1.Pod, stage v1alpha1.Stage, expected Notice, skipped string, namespaceGone bool) []Action {
	var actions []Action
	for _, h := range all {
		a := Action{Name: h.Name, Stage: stage, Does: hookDoes(h, pod), Limit: span(h.Timeout.Or(v1alpha1.DefaultHookTimeout)),
			Skipped: cmp.Or(skipped, record.When(h.When).Excludes(expected.Reason, expected.Intention))}
		if namespaceGone && h.Job != nil {
			a.miss("no Job can be created in a namespace that is being deleted")
		}
		actions = append(actions, a)
	}
	return actions
}

func hookDoes(h v1alpha1.Hook, pod *corev1.Pod) string {
	var does string
	if h.HTTP != nil && h.HTTP.Pod != nil {
		does = fmt.Sprintf("POST %s to port %s of the pod", cmp.Or(h.HTTP.Path, "/"), h.HTTP.Pod.Port.String())
	} else if h.HTTP != nil {
		does = fmt.Sprintf("POST %s to Service %s:%s", cmp.Or(h.HTTP.Path, "/"), h.HTTP.Service.Name, h.HTTP.Service.Port.String())
	} else if h.Job != nil {
		where := map[v1alpha1.Placement]string{v1alpha1.SameNode: " on the pod's node", v1alpha1.EachNode: " on each node"}
		placement := h.Job.Placement
		if kube.HasHostPath(pod, h.Job.PodVolumes) {
			placement = v1alpha1.SameNode
		}
		does = "run a Job" + where[placement]
		if template, err := h.Job.DecodePodTemplate(); err == nil && len(template.Spec.Containers) > 0 {
			does += " with " + template.Spec.Containers[0].Image
		}
	}
	if h.When != nil && len(h.When.Outcomes) > 0 {
		does += fmt.Sprintf(", only for the outcomes %v", h.When.Outcomes)
	}
	if h.OnFailure == v1alpha1.HookHold {
		does += "; if it fails or is missed, it holds the object"
	}
	return does
}

func kept(entries []v1alpha1.Keep) []string {
	var names []string
	for _, keep := range entries {
		names = append(names, fmt.Sprintf("%s %s (at most %s)", keep.Kind, cmp.Or(keep.Name, "by selector"), span(keep.Timeout.Or(v1alpha1.DefaultKeepTimeout))))
	}
	return names
}

// span writes a duration as a person would: 5m, not 5m0s.
func span(d time.Duration) v1alpha1.Duration {
	text := d.String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zero) {
			text = text[:len(text)-2]
		}
	}
	return v1alpha1.Duration(text)
}

func (n Notice) full() notice.Notice { return notice.Notice{Reason: n.Reason, Intention: n.Intention} }

// miss gives the first cause for which an action that is not skipped cannot run. "" is no cause.
func (a *Action) miss(why string) {
	if a.Skipped == "" {
		a.Missed = cmp.Or(a.Missed, why)
	}
}

// result is how the action would end if nothing failed.
func (a *Action) result() v1alpha1.Result {
	switch {
	case a.Skipped != "":
		return v1alpha1.ResultSkipped
	case a.Missed != "":
		return v1alpha1.ResultMissed
	}
	return v1alpha1.ResultSucceeded
}

// markOwedMissed takes the actions inside a pod, and marks or adds the policy's guarded work that the pod would not do.
func markOwedMissed(actions []Action, policy needs.Sequence, expected Notice) []Action {
	for _, owed := range policy {
		if !owed.Stage.InPod() || !owed.Guarded() || !owed.Matches(expected.full()) {
			continue
		}
		if i := slices.IndexFunc(actions, func(a Action) bool {
			return a.Stage == owed.Stage && a.Container == owed.Container && a.Name == owed.Name
		}); i >= 0 {
			actions[i].Skipped, actions[i].Missed = "", actions[i].Skipped
			continue
		}
		// A step goes before the others of its container, and anything else at the end of its stage.
		at := slices.IndexFunc(actions, func(a Action) bool {
			return owed.Stage == v1alpha1.StageStep && (a.Stage == v1alpha1.StageDefer || a.Container == owed.Container && a.Missed == "")
		})
		if at < 0 {
			at = len(actions)
		}
		actions = slices.Insert(actions, at, Action{Name: owed.Name, Stage: owed.Stage, Container: owed.Container, Missed: "the policy has it, and the pod lacks it"})
	}
	return actions
}

// applyNeeds misses the actions whose needs would not succeed even if nothing failed. Hooks
// get their needs from the policy; steps and deferred containers have those that were injected.
func applyNeeds(actions []Action, policy needs.Sequence, expected Notice) {
	soFar := expected.full()
	for i := range actions {
		a := &actions[i]
		if hook, found := policy.Find(a.Stage, a.Container, a.Name); found && !a.Stage.InPod() {
			a.Needs = policy.Needs(hook)
		}
		if a.Skipped != "" {
			a.Needs = nil
		}
		a.Needs = plan.Applicable(a.Needs, soFar)
		a.miss(plan.Unmet(a.Needs, soFar))
		soFar.Actions = append(soFar.Actions, notice.Action{Name: a.Name, Stage: string(a.Stage), Container: a.Container, Result: string(a.result())})
	}
}
