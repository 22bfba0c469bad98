package lint

import (
	"fmt"
	"slices"

	"postlude.dev/postlude/api/v1alpha1"
	"postlude.dev/postlude/internal/policy/needs"
	"postlude.dev/postlude/notice"
)

// checkNeeds finds a named need that does not run for some notice that the needing action runs for.
// The action is identified by its stage, container and name.
func (c *checker) checkNeeds(p *policy, path string, stage v1alpha1.Stage, container, name string) {
	all := slices.Concat(needs.OfPod(p.pods, nil), needs.OfTeardown(p.teardown))
	action, _ := all.Find(stage, container, name)
	users := c.usersOf(p)
	for _, needed := range all.Earlier(action) {
		index := slices.Index(action.Named, needed.Name)
		if index < 0 {
			continue
		}
		for _, n := range possibleNotices(stage, "") {
			// A known reason nearly always comes with a known intention.
			rare := n.Intention == notice.IntentionUnknown && n.Reason != notice.ReasonUnknown
			applies := len(users) == 0 || slices.ContainsFunc(users, func(w *workload) bool { return appliesTo(n, w.Kind) })
			if !rare && applies && action.Matches(n) && !needed.Matches(n) {
				c.add(p.field(fmt.Sprintf("%s.needs[%d]", path, index)), RuleNeedNotCovered, Warning,
					fmt.Sprintf("%q needs %q, which does not run for all of the same notices. For those, such as %s with %s, %[1]q is always Missed.",
						name, needed.Name, n.Reason, n.Intention),
					fmt.Sprintf("Narrow the when of %q, or widen that of %q.", name, needed.Name))
				break
			}
		}
	}
}
