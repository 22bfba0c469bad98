package inject

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/notice"
)

// NeedsAgent reports whether a part of the spec goes inside a pod.
func NeedsAgent(spec v1alpha1.TerminationPolicySpec) bool {
	return len(spec.Containers) > 0 || len(spec.DeferContainers) > 0
}

// Digest identifies the part of a spec that goes inside a pod. It is empty if there is none.
// Running pods carry it, so it may change between releases only where such a pod would act differently.
func Digest(spec v1alpha1.TerminationPolicySpec) string {
	if !NeedsAgent(spec) {
		return ""
	}
	inside := v1alpha1.TerminationPolicySpec{Containers: spec.Containers, DeferContainers: spec.DeferContainers}
	data, err := json.Marshal(inside)
	if err != nil {
		data = []byte(err.Error()) // Only a raw container that is not JSON fails, and the API serves none.
	}
	// Default needs do not show in the spec, and a pod whose plans lack them is outdated.
	if hasNeeds(needs.OfPod(inside, nil)) {
		data = append(data, "needs"...)
	}
	inside.Prepare = spec.Prepare
	all := needs.OfPod(inside, nil)
	for _, action := range all {
		for _, need := range all.Needs(action) {
			if action.Stage.InPod() && need.Stage == plan.StagePrepare && overlap(action.When, need.When) {
				data = append(data, " "+need.Name...)
			}
		}
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// hasNeeds reports whether, under some notice, an action runs only if another has succeeded.
func hasNeeds(all needs.Sequence) bool {
	return slices.ContainsFunc(all, func(action needs.Action) bool {
		return slices.ContainsFunc(all.Needs(action), func(need plan.Need) bool { return overlap(action.When, need.When) })
	})
}

// overlap reports whether some notice passes both filters.
func overlap(a, b *plan.When) bool {
	for _, reason := range notice.Reasons() {
		for _, intention := range notice.Intentions() {
			if a.Excludes(reason, intention) == "" && b.Excludes(reason, intention) == "" {
				return true
			}
		}
	}
	return false
}
